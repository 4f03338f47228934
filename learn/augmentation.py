"""Random changes to scaled windows, like those between two people or two mountings of a sensor.

None of them needs to know what a channel measures.
"""

from typing import NamedTuple

import numpy as np

from learn.layout import Array, Bools, Floats, Namespace

_STRETCH = 0.15  # the largest change of pace, as a logarithm
_SHIFT = 0.1  # the largest move in time, as a share of the window
# Standard deviations:
_LEAK = 0.3  # of what a channel takes from all channels together
_GAIN = 0.1  # of a channel's amplitude, as a logarithm
_OFFSET = 0.2  # of a channel's level


class Draws(NamedTuple):
    """A row for each window that changes. The last three are standard normal."""

    stretch: Array
    shift: Array
    leak: Array
    gain: Array
    offset: Array


class Changes(NamedTuple):
    chosen: Bools
    draws: Draws


def draw_changes(shape: tuple[int, ...], random: np.random.Generator, share: float) -> Changes | None:
    """Each window of a batch changes with probability `share`. Feature records stay as they are.

    The windows left alone keep classes apart that differ by less than these changes.
    """
    batch, time, channels = shape
    if not share or time == 1:
        return None
    chosen = random.random(batch) < share
    count = np.count_nonzero(chosen)
    draws = Draws(
        random.uniform(-_STRETCH, _STRETCH, (count, 1)),
        random.uniform(-_SHIFT, _SHIFT, (count, 1)),
        *(random.standard_normal((count, rows, channels), np.float32) for rows in (channels, 1, 1)),
    )
    return Changes(chosen, draws)


def augmented(windows: Floats, changes: Changes | None) -> Floats:
    if changes is None:
        return windows
    result = windows.copy()
    result[changes.chosen] = changed(windows[changes.chosen], changes.draws)
    return result


def changed(windows: Array, draws: Draws, xp: Namespace = np) -> Array:
    """Every one of these windows."""
    return _remounted(_retimed(windows, draws, xp), draws, xp)


def _retimed(windows: Array, draws: Draws, xp: Namespace) -> Array:
    """Faster or slower, and earlier or later. What runs off one end comes back at the other."""
    count, time, channels = windows.shape
    middle = (time - 1) / 2
    positions = (xp.arange(time) - middle) * xp.exp(draws.stretch) + middle + draws.shift * time
    positions -= xp.floor(positions / (time - 1)) * (time - 1)  # several times quicker than %
    before = xp.asarray(positions, dtype=xp.int64).clip(None, time - 2)
    # numpy is slow to broadcast over a few channels.
    fraction = xp.repeat(xp.asarray(positions - before, dtype=xp.float32).reshape(-1, 1), channels, axis=1)
    samples, rows = windows.reshape(-1, channels), (before + time * xp.arange(count)[:, None]).ravel()
    earlier = xp.take(samples, rows, axis=0)
    retimed = xp.take(samples[1:], rows, axis=0)
    retimed -= earlier
    retimed *= fraction
    retimed += earlier
    return retimed.reshape(windows.shape)


def _remounted(windows: Array, draws: Draws, xp: Namespace) -> Array:
    """Mixes and scales what moves about each channel's level, and moves that level."""
    _, time, channels = windows.shape
    mixing = xp.eye(channels, dtype=xp.float32) + draws.leak * (_LEAK / channels**0.5)
    mixing *= xp.exp(draws.gain * _GAIN)
    level = xp.full((1, time), 1 / time, dtype=xp.float32) @ windows
    remounted = windows @ mixing
    remounted += xp.repeat(level - level @ mixing + draws.offset * _OFFSET, time, axis=1)
    return remounted
