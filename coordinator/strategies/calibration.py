"""What the coordinator can do with labelled records of its own (arXiv:2610.39902, sections 4 and 6)."""

from collections.abc import Mapping, Sequence

import numpy as np

from coordinator import accelerator
from coordinator.recipe import Recipe
from learn import seeds
from learn.layout import Floats
from learn.model import Model
from replay.pool import Pool

_STEPS_FOR_EACH_DEVICE = 3
_PATH_POINTS = (0.25, 0.5, 0.75)


class Calibration:
    """The same `calibration_records` are drawn in every round, and scaled as a device would scale them."""

    def __init__(
        self, pools: Sequence[Pool], recipe: Recipe, model: Model, records: Mapping[str, int]
    ) -> None:
        scalers = [model.scaler if pool.unseen else model.scaler.for_device(pool.x) for pool in pools]
        x = np.concatenate([scaler.apply(pool.x) for scaler, pool in zip(scalers, pools, strict=True)])
        y = np.concatenate([pool.y for pool in pools])
        calibrates = np.concatenate([pool.calibrates for pool in pools])
        shuffled = seeds.generator(recipe.seed, "calibration").permutation(np.flatnonzero(calibrates))
        self._accelerator, self._recipe = accelerator.current(), recipe
        self._weights = records if recipe.weighting == "records" else dict.fromkeys(records, 1)
        self._calibration, self._validation = (
            self._accelerator.learner(model.graph, x[part], y[part], model.trainable, recipe.penalty)
            for part in (shuffled[: recipe.calibration_records], ~calibrates)
        )

    def descend(self, anchor: Model, devices: int) -> Model:
        """SafeCal's candidate: as many plain steps as the centroid takes gradients."""
        weights = anchor.weights.copy()
        for _ in range(_STEPS_FOR_EACH_DEVICE * devices):
            weights -= self._recipe.curve_rate * self._calibration.gradient(weights)
        return anchor.with_weights(weights)

    def centroid(self, anchor: Model, trained: Mapping[str, Floats]) -> Model:
        """Of the paths that run straight from the anchor to a bend, and on to a device's weights.

        That is Σ share·((anchor + weights)/4 + bend/2), and so the anchor itself until a bend moves.
        """
        total = sum(self._weights[device] for device in trained)

        def move(device: str) -> Floats:
            share = self._weights[device] / total
            return share * self._bend(anchor.weights, trained[device], share) / 2

        return anchor.with_weights(anchor.weights + sum(self._accelerator.each(move, trained)))

    def validates(self, candidate: Model, anchor: Model) -> bool:
        return self._validation.loss(candidate.weights) <= self._validation.loss(anchor.weights)

    def _bend(self, anchor: Floats, trained: Floats, share: float) -> Floats:
        """How far one path's bend moves from the middle."""
        recipe, moved = self._recipe, np.zeros_like(anchor)
        for _ in range(recipe.calibration_steps):
            gradient = recipe.curve_stiffness * moved
            for place in _PATH_POINTS:
                reach = 2 * min(place, 1 - place)  # the path's derivative in its bend
                point = anchor + place * (trained - anchor) + reach * moved
                gradient += reach / len(_PATH_POINTS) * self._calibration.gradient(point)
            moved -= recipe.calibration_rate * share * gradient
        return moved
