"""Sums over devices in fixed point: they stream, and the order of arrival cannot change them."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from learn.errors import LearnError
from learn.layout import Array, Floats, Namespace

_ONE = 2.0**38
LARGEST_VALUE = 2.0**24  # with shares that add up to 1, no sum of such values overflows int64
_CACHED_VALUES = 16_384  # a processor is several times quicker on blocks that stay in its cache

# A gradient is far longer than the step that it leads to, and only its absurd sizes need cutting.
_GRADIENT_ALLOWANCE = 20
DIVERGED_TIMES_THE_BOUND = 1000  # sound training on days of recordings can reach tens
READING_OFFSET = 256  # makes the logarithm of any float32 reading a count

# What a query can ask to have summed, of the vector that each device returns.
OUTPUTS: dict[str, Callable[..., Array]] = {
    "value": lambda vector, xp=np: vector,
    "square": lambda vector, xp=np: xp.square(xp.asarray(vector, dtype=xp.float64)),
    "sign": lambda vector, xp=np: xp.sign(vector),
}


def add_fixed_point(totals: Mapping[str, Array], vector: Array, share: float, xp: Namespace = np) -> None:
    """Adds each output of the vector to its total, or raises and adds none."""
    largest = np.array(float(max(vector.max(), -vector.min())))
    if any(OUTPUTS[name](largest) > LARGEST_VALUE for name in totals):
        raise LearnError("training diverged: its values are too large to add up; lower the learning rate")
    block = _CACHED_VALUES if xp is np else len(vector)
    for first in range(0, len(vector), block):
        part = xp.asarray(vector[first : first + block], dtype=xp.float64)
        for name, total in totals.items():
            scaled = OUTPUTS[name](part, xp) * (share * _ONE)
            total[first : first + block] += xp.asarray(xp.round(scaled, out=scaled), dtype=xp.int64)


def from_fixed_point(total: NDArray[np.int64], shares: float) -> NDArray[np.float64]:
    """The mean, given the sum of the shares that went in."""
    return total / (shares * _ONE)


def update_limit(weights: Floats, share: float, is_update: bool) -> float:
    """The longest that an update of these weights may be, or else a gradient."""
    return share * _length(weights) * (1 if is_update else _GRADIENT_ALLOWANCE)


def shortened(update: Floats, limit: float) -> tuple[Floats, float]:
    """Also returns how many times the limit it was."""
    excess = _length(update) / (limit or math.inf)
    return update if excess <= 1 else update / excess, excess


def _length(vector: Floats) -> float:
    return float(np.sqrt(np.square(vector, dtype=np.float64).sum()))
