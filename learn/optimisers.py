"""Optimisers over a flat vector, in place. A weight whose gradient is always zero never moves."""

import math

import numpy as np

from learn.layout import Floats


class Sgd:
    def __init__(self, size: int, rate: float) -> None:
        self.rate = rate

    def step(self, weights: Floats, gradient: Floats) -> None:
        """Overwrites `gradient`."""
        gradient *= self.rate
        weights -= gradient


class Adam:
    """Kingma and Ba (2015), with torch's constants."""

    _DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8

    def __init__(self, size: int, rate: float) -> None:
        self.rate = rate
        self._steps = 0
        # Decayed sums rather than averages: their factors join the bias correction, which saves two passes.
        self._sum = np.zeros(size, np.float32)
        self._square_sum = np.zeros(size, np.float32)

    def step(self, weights: Floats, gradient: Floats) -> None:
        """Overwrites `gradient`."""
        self._steps += 1
        to_mean = (1 - self._DECAY) / (1 - self._DECAY**self._steps)
        to_rms = math.sqrt((1 - self._SQUARE_DECAY) / (1 - self._SQUARE_DECAY**self._steps))
        self._sum *= self._DECAY
        self._sum += gradient
        scratch = np.square(gradient, out=gradient)
        self._square_sum *= self._SQUARE_DECAY
        self._square_sum += scratch
        np.sqrt(self._square_sum, out=scratch)
        scratch += self._EPSILON / to_rms
        np.divide(self._sum, scratch, out=scratch)
        scratch *= self.rate * to_mean / to_rms
        weights -= scratch


OPTIMISERS: dict[str, type[Adam] | type[Sgd]] = {"adam": Adam, "sgd": Sgd}
