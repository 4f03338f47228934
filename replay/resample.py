"""Puts unevenly timed samples on an even grid at another rate."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from replay.shard import Samples

Seconds = NDArray[np.float64]

# The low-pass filter is flat to 0.35 of the new rate and about 60 dB down from 0.5 of it.
_CUTOFF, _REACH, _KAISER_BETA = 0.425, 12, 5.65
_BLOCK, _BLOCKS_IN_A_PRODUCT = 2 * _REACH, 32
_SAME_RATE = 1.05  # sensors' clocks are a few percent off
SLACK = 0.1  # of a period: timestamps are rounded


def resample(times: Seconds, samples: Samples, source_hz: float, rate_hz: float) -> Samples:
    """One unbroken run, from its first time on. Samples that are already on the grid are not touched."""
    ticks = (times - times[0]) * rate_hz
    count = int(ticks[-1] + SLACK) + 1
    if count == len(ticks) and np.abs(ticks - np.arange(count)).max() <= min(SLACK, 1e-3 * rate_hz):
        return samples
    ratio = source_hz / rate_hz
    if ratio <= _SAME_RATE:
        oversampling = 1
    elif abs(ratio / round(ratio) - 1) < 0.01:
        oversampling = round(ratio)
    else:
        oversampling = math.ceil(2 * ratio)  # or the corners that interpolation leaves would alias
    # Where the grid falls between the samples is the same for every channel.
    before, share = _places(ticks, (count - 1) * oversampling + 1, oversampling)
    result = np.empty((count, samples.shape[1]), np.float32)
    even, rise = np.empty(
        (2, len(before)), np.float32
    )  # used again, since fresh memory costs more than the sums
    for channel, values in enumerate(np.ascontiguousarray(samples.T)):
        np.diff(values, append=values[-1]).take(before, out=rise, mode="clip")
        rise *= share
        values.take(before, out=even, mode="clip")
        even += rise
        result[:, channel] = _decimate(even, oversampling) if oversampling > 1 else even
    return result


def _places(ticks: Seconds, count: int, oversampling: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """For each point of the grid: the sample before it, and its share of the way to the next."""
    grid = np.arange(count, dtype=np.float64)
    grid /= oversampling
    positions = np.interp(grid, ticks, np.arange(len(ticks), dtype=np.float64))
    before = positions.astype(np.intp)
    positions -= before
    return before, positions.astype(np.float32)


def _decimate(values: NDArray[np.float32], by: int) -> NDArray[np.float32]:
    """As matrix products: a block of results depends on two neighbouring blocks of values."""
    count, edge, width = (len(values) - 1) // by + 1, _REACH * by, _BLOCK * by
    # Small products, side by side, since BLAS would wake its threads for a large one.
    blocks = math.ceil(count / _BLOCK) + 1
    stacked = min(blocks, _BLOCKS_IN_A_PRODUCT)
    length = math.ceil(blocks / stacked) * stacked * width
    # Mirroring through the end points continues a slope, so the ends of a run do not sag.
    padded = np.pad(values, (edge, length - edge - len(values)), "reflect", reflect_type="odd")
    shares = (padded.reshape(-1, stacked, width) @ _low_pass(by)).reshape(-1, 2, _BLOCK)
    kept: NDArray[np.float32] = shares[:-1, 0] + shares[1:, 1]
    return kept.ravel()[:count]


@lru_cache(maxsize=2)
def _low_pass(by: int) -> NDArray[np.float32]:
    """[value, result]: what a block of values adds to its own block of results, then to the one before."""
    offsets = np.arange(-_REACH * by, _REACH * by + 1) / by
    taps = np.sinc(2 * _CUTOFF * offsets) * np.kaiser(len(offsets), _KAISER_BETA)
    band = np.zeros((2 * _BLOCK * by, _BLOCK), np.float32)
    for result in range(_BLOCK):
        band[result * by :, result][: len(taps)] = taps / taps.sum()
    return np.hstack(np.split(band, 2))
