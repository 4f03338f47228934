"""Which accelerator a run gets."""

import logging
import math
import os
from typing import TYPE_CHECKING, Literal, get_args

import msgspec

from coordinator.accelerator import MOST_LANES, PROCESSOR, Accelerator
from sparsefleet.errors import UsageError

if TYPE_CHECKING:
    from coordinator.store import Store

log = logging.getLogger("sparsefleet")

# "torch-cpu" runs the GPU's code on the processor, which is slow and serves only to check it.
Kind = Literal["auto", "cpu", "cuda", "torch-cpu"]

_LANES_FOR_CALIBRATION = 32
_MOST_WORKERS_ON_A_GPU = 4  # each needs a context and lanes of its own


class Placement(msgspec.Struct, frozen=True):
    """`devices` train in a round."""

    kind: Kind = "cpu"
    devices: int = 1

    @property
    def workers(self) -> int:
        cores = len(os.sched_getaffinity(0))
        full_of_lanes = math.ceil(self.devices / MOST_LANES)
        return cores if self.kind == "cpu" else min(cores, full_of_lanes, _MOST_WORKERS_ON_A_GPU)

    def open(self) -> Accelerator:
        if self.kind == "cpu":
            return PROCESSOR
        from coordinator.batched.accelerator import TorchAccelerator  # imports torch

        return TorchAccelerator("cuda" if self.kind == "cuda" else "cpu", self.devices)


def settled(kind: Kind | None, *, on_ray: bool = False) -> Kind | None:
    """What `auto` means here. Refuses a kind that cannot be had."""
    if kind not in (None, *get_args(Kind)):
        raise UsageError(f"the accelerator is one of {', '.join(get_args(Kind))}, not {kind!r}")
    if on_ray:
        if kind in ("cuda", "torch-cpu"):
            raise UsageError("a Ray cluster trains on its processors: leave out --accelerator")
        return "cpu"
    if kind not in ("auto", "cuda"):
        return kind
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if kind == "cuda":
        raise UsageError(
            "--accelerator cuda needs an NVIDIA GPU, its driver, and a build of torch for CUDA: "
            "torch finds none here"
        )
    return "cpu"


def place(kind: Kind | None, store: "Store", simulated_devices: int) -> Placement:
    """With no settled `kind`, a resumed run stays where it was: a GPU rounds otherwise than a processor."""
    earlier = store.fact("accelerator", str)
    if kind is None and earlier:
        kind = settled("auto") if earlier == "cuda" else msgspec.convert(earlier, Kind)
    kind = kind or "cpu"
    if earlier and earlier != kind:
        log.warning("this run was on %s: on %s its last digits will differ", earlier, kind)
    store.set_facts(accelerator=kind)
    devices = min(store.setup().recipe.cohort or simulated_devices, simulated_devices)
    return Placement(kind, devices or _LANES_FOR_CALIBRATION)
