"""Puts a recording's rows in time order, measures their rate, and cuts them into resampled segments."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from replay.csv_import.recording import Recording
from replay.csv_import.table import count
from replay.errors import DataError
from replay.gaps import longest_step
from replay.resample import SLACK, Seconds, resample
from replay.shard import Samples, Segment

MAX_SEGMENTS = 100_000  # in one recording
MAX_UPSAMPLING = 10
MAX_DOWNSAMPLING = 10_000


def put_in_order(recording: Recording) -> None:
    """Turns a newest-first file round, and keeps the first of rows with the same time."""
    steps = np.diff(recording.times)
    backwards, repeats = np.count_nonzero(steps < 0), np.count_nonzero(steps == 0)
    if 2 * backwards > len(steps):
        _keep(recording, slice(None, None, -1))
        steps, backwards = -steps[::-1], len(steps) - backwards - repeats
    if 5 * backwards > len(steps) > 5:
        raise DataError(
            f"its time runs backwards {backwards:,} times in {len(steps) + 1:,} rows: sort it by time, "
            "or give --person-from COLUMN if it mixes several people"
        )
    if 5 * repeats > len(steps) > 5:
        raise DataError(
            f"{repeats:,} of its {len(steps) + 1:,} rows repeat the time before: give --source-rate HZ "
            "or another --time-column if the clock is too coarse, or --person-from COLUMN if it mixes "
            "several people"
        )
    if repeats:
        _keep(recording, np.r_[True, steps != 0])
        count(recording.dropped, "the time repeats that of the row before", int(repeats))


def _keep(recording: Recording, rows: slice | NDArray[np.bool_]) -> None:
    recording.times, recording.samples = recording.times[rows], recording.samples[rows]
    recording.codes = recording.codes[rows]


def measure_rate(times: Seconds) -> float:
    """The sensor's rate, leaving out gaps and lost samples; 0 if there is too little to tell."""
    steps = np.diff(times[:200_000])
    steps = steps[steps > 0]
    if not len(steps):
        return 0.0
    # A mean, since rounded or bunched timestamps have a misleading median.
    steps = steps[steps <= longest_step(1 / float(np.median(steps)))]
    in_medians = steps / np.median(steps)
    multiples = np.maximum(1, np.round(in_medians))
    # Many double steps are a coarse clock's rounding, as of 50 Hz on a tick of 15.625 ms.
    few_lost = multiples.sum() < 1.05 * len(steps)
    if few_lost and np.mean(np.abs(in_medians - multiples) < 0.2) > 0.95:
        return float(multiples.sum() / steps.sum())  # a steady clock, whose longer steps are lost samples
    return float(1 / steps.mean())


def cut(
    recording: Recording, subject: str, source_hz: float, rate_hz: float, max_gap: float | None
) -> Iterator[tuple[Segment, Samples]]:
    times, codes = recording.times, recording.codes
    if rate_hz and source_hz and not 1 / MAX_DOWNSAMPLING <= rate_hz / source_hz <= MAX_UPSAMPLING:
        raise DataError(
            f"its rate of {source_hz:.4g} Hz is too far from the task's {rate_hz:g} Hz: check --time-unit"
        )
    source_hz, grid_hz = (source_hz or rate_hz, rate_hz) if rate_hz else (0.0, source_hz or 1.0)
    steps = np.diff(times)
    longest = (max_gap or longest_step(source_hz)) if rate_hz else 1.5 / grid_hz
    after_gaps = np.flatnonzero((steps < 0) | (steps > longest + 1e-6)) + 1
    relabelled = np.flatnonzero(codes[1:] != codes[:-1]) + 1
    if len(after_gaps) + len(relabelled) > MAX_SEGMENTS:
        raise DataError(f"has more than the limit of {MAX_SEGMENTS:,} gaps and changes of label")
    for start, end in pairwise([0, *after_gaps.tolist(), len(times)]):
        samples = resample(times[start:end], recording.samples[start:end], source_hz, grid_hz)
        changes = relabelled[np.searchsorted(relabelled, start + 1) : np.searchsorted(relabelled, end)]
        borders = np.ceil((times[changes] - times[start]) * grid_hz - SLACK).astype(int).clip(0, len(samples))
        real_hz = (end - start - 1) / (times[end - 1] - times[start]) if rate_hz and end - start > 1 else 0.0
        gap = max(0.0, float(steps[start - 1])) if start and rate_hz else None
        for row, (first, last) in zip(
            [start, *changes], pairwise([0, *borders.tolist(), len(samples)]), strict=True
        ):
            if last > first:
                label = recording.labels[codes[row]]
                yield (
                    Segment(
                        subject, label, last - first, False, float(real_hz), gap, first > 0, recording.origin
                    ),
                    samples[first:last],
                )
                gap = None
