"""Finds out before round 1 whether a recipe can work on sums alone, by running it against a mock fleet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coordinator.errors import RunError
from coordinator.recipe import Recipe
from coordinator.shapes import shape_of
from coordinator.strategies.base import Strategy
from coordinator.strategies.queries import Answers, Query, drive
from learn.model import Model
from learn.sums import OUTPUTS
from wire.messages import is_open

_MOST_QUERIES = 2000  # what comes later is still refused when it is asked
_RECORDS = 100


class NeedsEachAnswer(RunError):
    pass


def is_summed(query: Query, recipe: Recipe) -> bool:
    """Whether it goes under masks. Raises if it can go neither so nor in the clear."""
    if not recipe.secure_aggregation or query.choice or is_open(query.task):
        return False
    if query.each and query.devices:
        raise NeedsEachAnswer(
            f"strategy {recipe.strategy} needs each device's own answer to {type(query.task).__name__} with "
            "these settings, and secure aggregation gives only sums"
        )
    return True


def check_recipe(strategy_class: type[Strategy], recipe: Recipe, model: Model, channels: int) -> None:
    if not recipe.secure_aggregation:
        return
    _check_candidates(recipe.candidates)
    asked = 0

    def answer(queries: list[Query]) -> list[Answers]:
        nonlocal asked
        if (asked := asked + 1) > _MOST_QUERIES:
            raise TimeoutError
        return [_made_up(query, recipe, channels) for query in queries]

    size = max(recipe.cohort, 2 * recipe.secure_minimum * min(recipe.clusters, 100))
    try:
        strategy = strategy_class(recipe, {f"mock{number}": _RECORDS for number in range(size)})
        state = drive(strategy.start(model), answer)
        for number in range(1, min(recipe.rounds, _MOST_QUERIES) + 1):
            state = drive(strategy.round(replace(state, notes={}), number), answer)
    except NeedsEachAnswer:
        raise
    except Exception:  # made-up answers may upset a strategy. Its real faults show in the real run
        return


def _check_candidates(candidates: Sequence[str]) -> None:
    """A model whose loss has been in a sum can only be the one that the others are compared with."""
    scored = "previous" if "previous" in candidates else "safeguard"
    if scored in candidates and candidates[0] != scored:
        raise RunError(f'under secure aggregation, "{scored}" must be the first of `candidates`')


def _made_up(query: Query, recipe: Recipe, channels: int) -> Answers:
    """As if training changed nothing."""
    is_summed(query, recipe)
    devices, shape = list(query.devices), shape_of(query, channels)
    if query.choice:
        return Answers(devices, choices={device: n % len(query.models) for n, device in enumerate(devices)})
    mean = {}
    if shape.values:
        vector = query.models[0].weights * (query.task.returns == "weights")
        mean = {name: OUTPUTS[name](vector).astype(np.float64) for name in query.outputs}
    return Answers(devices, mean, [1.0] * shape.numbers)


def check_fleet_size(recipe: Recipe, trainers: int) -> None:
    if recipe.secure_aggregation and trainers < recipe.secure_minimum:
        raise RunError(f"secure aggregation needs {recipe.secure_minimum} devices that train, not {trainers}")
