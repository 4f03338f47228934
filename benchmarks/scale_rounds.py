"""What the coordinator spends on a round, by the devices drawn and the devices enrolled."""

import contextlib
import logging
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence

import numpy as np

import sparsefleet
from benchmarks.scale_parts import mosquitto, print_table
from coordinator.strategies.ca_afp import CaAfp


class _Enough(Exception):
    pass


def after_each_round(devices: int, cohorts: Sequence[int], read: Callable[[], float]) -> list[float]:
    """The first rounds of `default`, with these cohort sizes. The devices are in another process."""
    readings = []

    class Varying(CaAfp):
        def cohort(self, number: int) -> list[str]:
            return self._draw(self.devices, cohorts[number - 1], number)

    def note_round(record: logging.LogRecord) -> bool:
        if hasattr(record, "round"):
            readings.append(read())
            if len(readings) == len(cohorts):
                raise _Enough
        return record.levelno > logging.INFO

    log = logging.getLogger("sparsefleet.coordinator")
    with contextlib.ExitStack() as stack:
        folder, broker = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(mosquitto())
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeFilter, note_round)
        log.setLevel(logging.INFO)
        log.addFilter(note_round)
        stack.enter_context(contextlib.suppress(_Enough))
        options = {"devices": devices, "workers": 1, "broker": broker.url, "strategy": Varying}
        sparsefleet.simulate("synthetic", folder, settings={"epochs": 1}, **options)
    return readings


def seconds_a_round(devices: int, cohorts: Sequence[int], repeats: int) -> list[float]:
    """For each cohort size, taken in turn: the median CPU time, over all threads."""
    ends = after_each_round(devices, [1, *cohorts * repeats], time.process_time)
    return np.median(np.diff(ends).reshape(repeats, len(cohorts)), axis=0).tolist()


def bytes_held(devices: int) -> float:
    """By the coordinator's own code, once every device has trained."""

    def read() -> float:
        own = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/coordinator/*")])
        return sum(trace.size for trace in own.traces)

    tracemalloc.start()
    held = after_each_round(devices, [devices], read)[0]
    tracemalloc.stop()
    return held


def show(shrink: int) -> None:
    rows = []
    for fleet, sizes, repeats in ((1000, [25, 50, 100, 200, 400], 3), (100, [10], 21), (4000, [10], 21)):
        devices, cohorts = fleet // shrink, [size // shrink for size in sizes]
        for size, seconds in zip(cohorts, seconds_a_round(devices, cohorts, repeats), strict=True):
            rows.append([f"{devices:,}", size, f"{1e3 * seconds:.0f} ms", f"{1e3 * seconds / size:.1f} ms"])
    print_table(["enrolled", "drawn", "coordinator's CPU a round", "for each device drawn"], rows)
    few, many = 100 // shrink, 400 // shrink
    each = (bytes_held(many) - bytes_held(few)) / (many - few)
    print(f"\nThe coordinator holds {each / 1024:.1f} KB for each enrolled device.")
