"""One model's round: local training, then the recipe's candidates, then the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.recipe import Recipe
from coordinator.strategies.calibration import Calibration
from coordinator.strategies.proposers import (
    NEED_EACH_ANSWER,
    NEED_LOCAL_WEIGHTS,
    PROPOSERS,
    Candidates,
    Contest,
)
from coordinator.strategies.queries import Answers, Query, ask
from learn.model import Model
from wire.tasks import Correct, Losses, Train


@dataclass(frozen=True)
class Improved:
    model: Model
    trained: Answers
    notes: dict[str, Any]


async def improve(
    recipe: Recipe,
    model: Model,
    devices: Sequence[str],
    *,
    proximal: float,
    outputs: Sequence[str] = ("value",),
    corrected: bool = False,
    keep: bool = False,
    each: bool = False,
    calibration: Calibration | None = None,
) -> Improved:
    """With no device, or none that answers, the model is unchanged.

    `corrected` and `keep` go to the Train task, and `each` to its query. Candidates may need the last two.
    """
    keep = keep or not NEED_LOCAL_WEIGHTS.isdisjoint(recipe.candidates)
    each = each or not NEED_EACH_ANSWER.isdisjoint(recipe.candidates)
    task = Train(recipe.training(proximal=proximal), keep, corrected)
    trained = await ask(Query(task, [model], devices, outputs, recipe.weighting == "records", each))
    if not trained.devices:
        return Improved(model, trained, {"devices": []})
    notes = {"devices": trained.devices, "loss": trained.numbers[0]}
    anchor = model.with_weights(trained.mean["value"])
    contest = Contest(recipe, model, anchor, trained.devices, notes, trained.each, calibration)
    candidates: Candidates = {}
    for name in recipe.candidates:
        candidates |= await PROPOSERS[name](contest)
    return Improved(await _least_loss(contest, candidates), trained, contest.notes)


async def send_correction(model: Model, vector: NDArray[np.floating], devices: Sequence[str]) -> list[str]:
    """Returns the devices that took it, and so can train `model` with it."""
    carrier = Model(model.graph, vector, model.mask, model.scaler)
    return (await ask(Query(Correct(), [carrier], devices))).devices


async def _least_loss(contest: Contest, candidates: Candidates) -> Model:
    """All candidates go in one query, so a device scores every one of them or none."""
    if len(candidates) <= 1:
        return next(iter(candidates.values()), contest.previous)
    losses = await contest.ask(Losses(contest.recipe.penalty), list(candidates.values()), relative=True)
    if not losses.devices:
        return contest.previous
    # Each loss may be off by the error, so the first candidate gives way only to one that is surely better.
    best = int(np.argmin(losses.numbers))
    chosen = list(candidates)[best if losses.numbers[best] < losses.numbers[0] - 2 * losses.error else 0]
    contest.notes |= {"candidates": dict(zip(candidates, losses.numbers, strict=True)), "chosen": chosen}
    return candidates[chosen]
