"""CA-AFP's importance score and its prune-and-regrow step (Jha, Shukla and Lone, arXiv:2603.01739)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from learn.layout import Bools

Vector = NDArray[np.floating]

_NEAR_START = 0.01


@dataclass(frozen=True)
class Schedule:
    start: float
    target: float
    churn: float
    updates_left: int  # this one included

    def is_before_start(self, sparsity: float) -> bool:
        return sparsity < self.start - _NEAR_START

    def goal_from(self, sparsity: float) -> float:
        """This update's sparsity: the start, then ever smaller steps that end at the target."""
        if self.updates_left == 1:
            return self.target
        if self.is_before_start(sparsity):
            return self.start
        # Along a cubic, so that the large cuts come while there are rounds left to recover from them.
        return self.target - (self.target - sparsity) * (1 - 1 / self.updates_left) ** 3


@dataclass(frozen=True)
class LayerChange:
    keep: Bools
    pruned: int
    regrown: int


def importance(
    weights: Vector, variance: Vector, mean_sign: Vector, mix: tuple[float, float, float]
) -> Vector:
    """Magnitude, coherence across the cluster's devices, and how far their gradients agree."""
    magnitude, coherence = np.abs(weights), 1 / (1 + variance)
    score: Vector = (
        mix[0] * magnitude / (magnitude.max() or 1)
        + mix[1] * coherence / coherence.max()
        + mix[2] * np.abs(mean_sign)
    )
    return score


def update_layer(keep: Bools, score: Vector, mean_gradient: Vector, schedule: Schedule) -> LayerChange:
    size, active = len(keep), int(np.count_nonzero(keep))
    removed = size - active

    def removed_at(sparsity: float) -> int:
        # Rounded up, so that 70% is never 69.99%; one weight stays, or the network would be cut in two.
        return min(math.ceil(round(sparsity * size, 6)), size - 1)

    if schedule.is_before_start(removed / size):
        prune, regrow = max(removed_at(schedule.goal_from(removed / size)) - removed, 0), 0
    else:
        churn = round(schedule.churn * active)
        deficit = round((removed_at(schedule.target) - removed) / schedule.updates_left)
        regrow = min(churn + max(-deficit, 0), removed)
        prune = min(regrow + deficit, active)
        regrow = prune - deficit
    keep = keep.copy()
    keep[_least(score, keep, prune)] = False
    keep[_least(-np.abs(mean_gradient), ~keep, regrow)] = True
    return LayerChange(keep, prune, regrow)


def _least(values: Vector, among: Bools, count: int) -> NDArray[np.intp]:
    """In no order. Of equal values the first are taken."""
    positions = np.flatnonzero(among)
    if not 0 < count < len(positions):
        return positions[:count]
    values = values[positions]
    largest = np.partition(values, count - 1)[count - 1]
    below = positions[values < largest]
    return np.concatenate([below, positions[values == largest][: count - len(below)]])
