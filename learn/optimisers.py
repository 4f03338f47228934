"""Optimisers over a vector or rows of them, in place. A weight whose gradient is always zero never moves."""

import math

import numpy as np

from learn.layout import Array, Namespace

Size = int | tuple[int, ...]


class Sgd:
    def __init__(self, size: Size, rate: float, xp: Namespace = np) -> None:
        self.rate: float | Array = rate

    def step(self, weights: Array, gradient: Array) -> None:
        """Overwrites `gradient`."""
        gradient *= self.rate
        weights -= gradient


class Adam:
    """Kingma and Ba (2015), with torch's constants."""

    _DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8

    def __init__(self, size: Size, rate: float, xp: Namespace = np) -> None:
        self.rate: float | Array = rate
        self._steps, self._xp = 0, xp
        # Decayed sums rather than averages: their factors join the bias correction, which saves two passes.
        self._sum = xp.zeros(size, dtype=xp.float32)
        self._square_sum = xp.zeros(size, dtype=xp.float32)

    def step(self, weights: Array, gradient: Array) -> None:
        """Overwrites `gradient`."""
        self._steps += 1
        to_mean = (1 - self._DECAY) / (1 - self._DECAY**self._steps)
        to_rms = math.sqrt((1 - self._SQUARE_DECAY) / (1 - self._SQUARE_DECAY**self._steps))
        self._sum *= self._DECAY
        self._sum += gradient
        scratch = self._xp.square(gradient, out=gradient)
        self._square_sum *= self._SQUARE_DECAY
        self._square_sum += scratch
        self._xp.sqrt(self._square_sum, out=scratch)
        scratch += self._EPSILON / to_rms
        self._xp.divide(self._sum, scratch, out=scratch)
        scratch *= self.rate * to_mean / to_rms
        weights -= scratch


OPTIMISERS: dict[str, type[Adam] | type[Sgd]] = {"adam": Adam, "sgd": Sgd}
