"""Times short calls side by side."""

import statistics
import time
from collections.abc import Callable, Sequence

BURST = 10


def median_milliseconds(
    contenders: Sequence[Callable[[], object]], bursts: int, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """They run in alternating short bursts, so that a busy machine slows all alike."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(bursts + 1):
        for step, record in zip(contenders, times, strict=True):
            for _ in range(BURST):
                start = clock()
                step()
                record.append(clock() - start)
    return [1000 * statistics.median(record[BURST:]) for record in times]  # the first burst warms up
