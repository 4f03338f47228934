"""Random changes to scaled windows, like those between two people or two mountings of a sensor.

None of them needs to know what a channel measures.
"""

import numpy as np

from learn.layout import Floats

_STRETCH = 0.15  # the largest change of pace, as a logarithm
_SHIFT = 0.1  # the largest move in time, as a share of the window
# Standard deviations:
_LEAK = 0.3  # of what a channel takes from all channels together
_GAIN = 0.1  # of a channel's amplitude, as a logarithm
_OFFSET = 0.2  # of a channel's level


def augmented(windows: Floats, random: np.random.Generator, share: float) -> Floats:
    """Changes each window with probability `share`. Feature records stay as they are.

    The windows left alone keep classes apart that differ by less than these changes.
    """
    if not share or windows.shape[1] == 1:
        return windows
    chosen = random.random(len(windows)) < share
    result = windows.copy()
    result[chosen] = _remounted(_retimed(windows[chosen], random), random)
    return result


def _retimed(windows: Floats, random: np.random.Generator) -> Floats:
    """Faster or slower, and earlier or later. What runs off one end comes back at the other."""
    count, time, channels = windows.shape
    pace = np.exp(random.uniform(-_STRETCH, _STRETCH, (count, 1)))
    shift = random.uniform(-_SHIFT, _SHIFT, (count, 1)) * time
    middle = (time - 1) / 2
    positions = (np.arange(time) - middle) * pace + middle + shift
    positions -= np.floor(positions / (time - 1)) * (time - 1)  # several times quicker than %
    before = np.minimum(positions.astype(np.intp), time - 2)
    # numpy is slow to broadcast over a few channels, so an outer product repeats the fractions.
    fraction = (positions - before).astype(np.float32).reshape(-1, 1).dot(np.ones((1, channels), np.float32))
    samples, rows = windows.reshape(-1, channels), before + time * np.arange(count)[:, None]
    earlier = samples.take(rows, axis=0)
    retimed: Floats = samples[1:].take(rows, axis=0)
    retimed -= earlier
    retimed *= fraction.reshape(windows.shape)
    retimed += earlier
    return retimed


def _remounted(windows: Floats, random: np.random.Generator) -> Floats:
    """Mixes and scales what moves about each channel's level, and moves that level."""
    count, time, channels = windows.shape

    def normal(rows: int, deviation: float) -> Floats:
        return random.standard_normal((count, rows, channels), np.float32) * np.float32(deviation)

    mixing = np.eye(channels, dtype=np.float32) + normal(channels, _LEAK / channels**0.5)
    mixing *= np.exp(normal(1, _GAIN))
    level = np.full((1, time), 1 / time, np.float32) @ windows
    remounted: Floats = windows @ mixing
    remounted += (level - level @ mixing + normal(1, _OFFSET)).repeat(time, axis=1)
    return remounted
