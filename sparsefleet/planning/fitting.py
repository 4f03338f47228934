"""Forecasts a run, with as many of its rounds as its budget allows."""

import math
import statistics
from collections.abc import Mapping

from msgspec.structs import replace

from coordinator.budget import Fit
from coordinator.recipe import Recipe
from coordinator.strategies.base import Strategy
from replay.task import Task
from sparsefleet.errors import UsageError
from sparsefleet.planning.forecast import Conditions, Forecast, forecast
from sparsefleet.planning.rehearsal import rehearse
from wire.meter import with_overheads

# Room for the forecast's error. Devices that are drawn more than others sit out the last rounds.
_PLANNED_SHARE = 0.9
_ROUNDS_OF_A_FIRST_LOOK = 40  # so that a very long run is not rehearsed only to be cut


def fitted_forecast(
    recipe: Recipe,
    task: Task,
    windows: Mapping[str, int],
    conditions: Conditions,
    strategy: type[Strategy] | None = None,
) -> Forecast:
    """Fewer rounds, not an early stop, so that pruning and the learning rate still run their course."""

    def forecast_of(rounds: int) -> tuple[Forecast, float, int]:
        """With what a device needs, and the rounds that this suggests would fill the room."""
        made = forecast(rehearse(replace(recipe, rounds=rounds), task, windows, strategy), conditions, rounds)
        usual = statistics.fmean(count for device, count in made.by_device.items() if windows[device])
        needed = max(usual, min(max(made.by_round) + made.by_round[-1], max(made.by_device.values())))
        needed = max(needed, _PLANNED_SHARE * _least_to_be_drawn(made))
        fixed = min(made.by_round[-1], usual / 2)
        return made, needed, math.floor(rounds * (room - fixed) / (needed - fixed))

    rounds, room = recipe.rounds, _PLANNED_SHARE * recipe.device_budget
    if room and rounds > 2 * _ROUNDS_OF_A_FIRST_LOOK:
        rounds = min(rounds, max(forecast_of(_ROUNDS_OF_A_FIRST_LOOK)[2], 1))
    while True:
        made, needed, suggested = forecast_of(rounds)
        if not room or needed <= room:
            return replace(made, asked_rounds=recipe.rounds)
        if rounds <= 1:
            hint = "" if recipe.codec == "delta" else ", or set codec=delta"
            raise UsageError(
                f"device_budget = {recipe.device_budget:,} bytes is too little for even the shortest run: "
                f"raise it to {math.ceil(needed / _PLANNED_SHARE):,} or more{hint}"
            )
        rounds = max(min(suggested, rounds - 1), 1)


def _least_to_be_drawn(made: Forecast) -> int:
    """Under a smaller budget most of some round's devices would sit out, and training might end there."""
    fit, rounds = Fit(made.rounds, made.rounds, made.by_round), enumerate(made.spent_before, 1)
    return max((spent + with_overheads(fit.reserve(number)) for number, spent in rounds), default=0)
