"""The random masks that a training graph takes as inputs."""

import math

import numpy as np

from learn.graph_format import Dropout
from learn.layout import Floats

_LEVELS = 2**16


def threshold(dropout: Dropout) -> int:
    """A unit is kept if its 16 random bits reach this."""
    return round(dropout.rate * _LEVELS)


def draws_for(dropout: Dropout, batch: int) -> int:
    """Drawing is the costly part, so each 64-bit draw decides four units. None are spent if all drop."""
    return 0 if threshold(dropout) == _LEVELS else -(-batch * math.prod(dropout.shape) // 4)


def draw_mask(dropout: Dropout, batch: int, generator: np.random.Generator) -> Floats:
    """Zero where a unit is dropped, and 1 / (1 - rate) where it is kept."""
    shape = (batch * dropout.shape[0], *dropout.shape[1:])
    if not (count := draws_for(dropout, batch)):
        return np.zeros(shape, np.float32)
    draws = generator.integers(2**64, size=count, dtype=np.uint64).view(np.uint16)
    mask = (draws[: math.prod(shape)] >= threshold(dropout)).view(np.uint8).astype(np.float32)
    mask *= np.float32(1 / (1 - dropout.rate))
    return mask.reshape(shape)
