"""Which accelerator a run gets."""

import logging
import os
from typing import TYPE_CHECKING, Literal, get_args

import msgspec

from coordinator.accelerator import PROCESSOR, Accelerator
from sparsefleet.errors import UsageError

if TYPE_CHECKING:
    from coordinator.store import Store

log = logging.getLogger("sparsefleet")

# "torch-cpu" runs the GPU's code on the processor, which is slow and serves only to check it.
Kind = Literal["auto", "cpu", "cuda", "torch-cpu"]

_LEAST_DEVICES_FOR_A_GPU = 64
_LANES_FOR_CALIBRATION = 32
_MOST_WORKERS_ON_A_GPU = 4


class Placement(msgspec.Struct, frozen=True):
    """`devices` train in a round. It is stored with the run."""

    kind: Kind = "cpu"
    devices: int = 1

    @property
    def workers(self) -> int:
        cores = len(os.sched_getaffinity(0))
        return cores if self.kind == "cpu" else min(cores, _MOST_WORKERS_ON_A_GPU)

    def open(self) -> Accelerator:
        if self.kind == "cpu":
            return PROCESSOR
        from coordinator.batched.accelerator import TorchAccelerator  # imports torch

        return TorchAccelerator("cuda" if self.kind == "cuda" else "cpu", self.devices)


def check_kind(kind: str) -> None:
    if kind not in get_args(Kind):
        raise UsageError(f"the accelerator is one of {', '.join(get_args(Kind))}, not {kind!r}")
    if kind == "cuda" and not _has_cuda():
        raise UsageError(
            "--accelerator cuda needs an NVIDIA GPU, its driver, and a build of torch for CUDA: "
            "torch finds none here"
        )


def place(kind: Kind, store: "Store", simulated_devices: int) -> Placement:
    """Under `auto` a resumed run stays where it was, since a GPU rounds otherwise than a processor."""
    recipe, earlier = store.setup().recipe, store.fact("placement", Placement)
    devices = min(recipe.cohort or simulated_devices, simulated_devices)
    if kind == "auto":
        kind = earlier.kind if earlier else "cuda" if devices >= _LEAST_DEVICES_FOR_A_GPU else "cpu"
        kind = "cpu" if kind == "cuda" and not _has_cuda() else kind
    if earlier and earlier.kind != kind:
        log.warning("this run began on %s: on %s its last digits will differ", earlier.kind, kind)
    placement = Placement(kind, devices or _LANES_FOR_CALIBRATION)
    store.set_facts(placement=placement)
    return placement


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()
