"""Weights on their way from a start: one device's vector, or a row for each of many devices."""

from collections.abc import Callable

import numpy as np

from learn.errors import LearnError
from learn.layout import Array, Floats, Namespace
from learn.optimisers import OPTIMISERS
from learn.regimen import Regimen


class Descent:
    """`masked` zeroes in place what may not move. `correction` is added to every gradient."""

    def __init__(
        self,
        start: Array,
        regimen: Regimen,
        penalty: float,
        masked: Callable[[Array], Array],
        correction: Array | None,
        xp: Namespace = np,
    ) -> None:
        self.weights, self._scratch = start + 0, xp.empty_like(start)
        self._optimiser = OPTIMISERS[regimen.optimiser](start.shape, regimen.rate, xp)
        self._start, self._penalty, self._proximal = start, penalty, regimen.proximal
        self._masked, self._correction, self._xp = masked, correction, xp

    def step(self, gradient: Array, rate: float | Array) -> None:
        """Overwrites `gradient`, which is that of the cross-entropy alone."""
        xp, weights, scratch = self._xp, self.weights, self._scratch
        if self._penalty:
            gradient += xp.multiply(weights, self._penalty, out=scratch)
        if self._proximal:
            xp.subtract(weights, self._start, out=scratch)
            gradient += xp.multiply(scratch, self._proximal, out=scratch)
        if self._correction is not None:
            gradient += self._correction
        self._optimiser.rate = rate
        self._optimiser.step(weights, self._masked(gradient))


def check_finite(weights: Floats, loss: float) -> None:
    if not (np.isfinite(loss) and np.isfinite(weights).all()):
        raise LearnError("training diverged: the loss is no longer finite; lower the learning rate")
