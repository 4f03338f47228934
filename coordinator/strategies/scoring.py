"""The end of every run: each device fine-tunes its cluster's model, keeps it and is tested."""

from collections.abc import Sequence

import msgspec
import numpy as np

from coordinator.strategies.base import State, Strategy
from coordinator.strategies.queries import Query, ask, together
from export.board.calibration import merge_ranges
from learn.model import Model
from wire.tasks import Calibrate, Evaluate, FineTune


class Score(msgspec.Struct, frozen=True):
    confusion: list[list[int]]
    kernel_zeros: int


class Scores(msgspec.Struct):
    shared: dict[str, Score] = {}  # by device, of its cluster's model
    final: dict[str, Score] = {}  # by device, of the model that it ends with
    ranges: dict[int, list[list[float]]] = {}  # by cluster, of the activations, for int8


async def fine_tune_and_score(strategy: Strategy, state: State, everyone: Sequence[str], run: str) -> Scores:
    recipe, scores = strategy.recipe, Scores()
    training = (
        recipe.tuning(recipe.fine_tune_epochs, recipe.fine_tune_rate) if recipe.fine_tune_epochs else None
    )

    async def finish(cluster: int, model: Model, members: list[str]) -> None:
        if recipe.rounds:
            scores.shared.update(await _evaluate(model, members))
            trainers, each = [d for d in members if d in strategy.records], not recipe.secure_aggregation
            calibrated = await ask(Query(Calibrate(), [model], trainers, by_records=True, each=each))
            if calibrated.devices and not each:
                scores.ranges[cluster] = np.reshape(calibrated.numbers, (-1, 2)).tolist()
            elif calibrated.devices:
                ranges = [calibrated.each[device].numbers.reshape(-1, 2) for device in calibrated.devices]
                records = [strategy.records[device] for device in calibrated.devices]
                scores.ranges[cluster] = merge_ranges(ranges, records).tolist()
        tuned = await ask(Query(FineTune(training), [model], members))
        scores.final.update(await _evaluate(model, tuned.devices, run))

    # With no rounds the shared model is untrained, and a held-out subject has no model at all.
    members = state.members(everyone if recipe.rounds or recipe.shots else strategy.devices)
    await together(finish(cluster, model, members[cluster]) for cluster, model in enumerate(state.models))
    return scores


async def _evaluate(
    model: Model, devices: Sequence[str], personal_from: str | None = None
) -> dict[str, Score]:
    answers = await ask(Query(Evaluate(personal_from), [model], devices, each=True))
    classes = model.graph.classes
    return {
        device: Score([own.counts[row * classes :][:classes] for row in range(classes)], own.counts[-1])
        for device, own in answers.each.items()
    }
