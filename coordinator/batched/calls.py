"""What learners ask of lanes. Calls that compare equal can share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from array_api_compat import torch as xp

from coordinator.batched.lanes import Lanes
from learn.descent import Descent
from learn.layout import Floats
from learn.learner import Learner, Piece
from learn.regimen import Regimen


class Pass(NamedTuple):
    learner: Learner
    piece: Piece
    weights: Floats


@dataclass(frozen=True)
class Passes:
    """Gives each piece's gradient, or else its logits."""

    lanes: Lanes
    gradients: bool

    def __call__(self, passes: Sequence[Pass]) -> list[Floats]:
        counts = self.lanes.load([(one.learner, one.piece) for one in passes])
        weights = self.lanes.stack([one.weights for one in passes])
        results = self.lanes.gradient(weights) if self.gradients else self.lanes.logits(weights)
        rows = results[: len(passes)].to("cpu", copy=True).numpy()
        return [row if self.gradients else row[:count] for row, count in zip(rows, counts, strict=False)]


class Training(NamedTuple):
    learner: Learner
    start: Floats
    random: np.random.Generator
    regimen: Regimen
    correction: Floats | None


@dataclass(frozen=True)
class Trainings:
    """Gives each one's weights and last epoch's loss. A lane that is done idles at a rate of 0."""

    lanes: Lanes
    optimiser: str
    penalty: float
    proximal: float
    corrected: bool

    def __call__(self, trainings: Sequence[Training]) -> list[tuple[Floats, float]]:
        lanes, generators = self.lanes, [one.random for one in trainings]
        keep = lanes.stack([one.learner.mask.keep for one in trainings])
        corrections = [one.correction for one in trainings if one.correction is not None]
        descent = Descent(
            lanes.stack([one.start for one in trainings]),
            trainings[0].regimen,
            self.penalty,
            lambda gradient: gradient.mul_(keep),
            lanes.stack(corrections) if self.corrected else None,
            xp,
        )
        losses = torch.zeros((lanes.width, 1), dtype=torch.float64)
        courses = [
            one.regimen.steps(one.learner.windows, one.learner.labels, one.random) for one in trainings
        ]
        for steps in zip_longest(*courses):
            going = list(zip(trainings, steps, strict=True))
            lanes.load([step and (one.learner, step.chosen) for one, step in going])
            # Each lane's rate, its batch's share of the last epoch, and whether it is busy. Sent first, so
            # that the host is free to draw the next step while this one runs.
            factors = np.zeros((lanes.width, 3))
            for lane, (one, step) in enumerate(going):
                if step:
                    counted = len(step.chosen) * (step.epoch == one.regimen.epochs - 1)
                    factors[lane] = step.rate, counted / one.learner.records, 1
            rates, shares, busy = torch.tensor(factors).split(1, 1)  # type: ignore[no-untyped-call]
            changes = [step and step.changes for step in steps]
            loss, gradient = lanes.training_step(descent.weights, generators, changes)
            idle = busy == 0  # its weights may overflow in a step that it would not take alone
            losses += loss.masked_fill(idle, 0) * shares
            descent.step(gradient.masked_fill_(idle, 0), rates.float())
        weights = descent.weights[: len(trainings)].cpu().numpy()
        return list(zip(weights, losses.ravel().tolist(), strict=False))
