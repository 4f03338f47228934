"""Limits what one board with a stuck sensor can do to the fleet's model."""

import logging
import math
import statistics
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from coordinator.errors import RunError
from coordinator.strategies.queries import Query
from learn.layout import Floats
from learn.sums import DIVERGED_TIMES_THE_BOUND, shortened, update_limit

log = logging.getLogger("sparsefleet.coordinator")

_LEFT_OUT = "so it is left out of the scaler and the rounds"

_MOST_TIMES_THE_USUAL_READING = 30
_WORTH_A_WARNING = 30  # times the bound. Boards with much data pass it in the first rounds, and to no harm


class NormBound:
    """Keeps an update within `share` of the length of the model that it started from."""

    def __init__(self, query: Query, share: float) -> None:
        model, is_update = query.models[0], query.task.returns == "weights"
        self._limit = update_limit(model.weights, share, is_update)
        self._origin: Floats | float = model.mask.kept(model.weights) if is_update else 0.0

    def apply(self, values: Floats) -> tuple[Floats, float]:
        """The values, shortened if need be, and how many times the limit they were."""
        update, excess = shortened(values - self._origin, self._limit)
        return values if excess <= 1 else (self._origin + update).astype(np.float32), excess


def outlying_readings(moments: Mapping[str, NDArray[np.float64]]) -> dict[str, str]:
    """Devices whose readings would swamp a pooled scaler, each with the reason."""
    sizes, constant, stuck = {}, set(), {}
    for device, own in moments.items():
        mean, mean_square = own.reshape(2, -1)
        largest = mean_square.argmax()
        sizes[device] = math.sqrt(abs(mean_square[largest]))
        still = mean_square - mean**2 <= 1e-9 * mean_square
        if still[largest]:
            constant.add(device)
        if still.all():
            stuck[device] = f"its readings never change, {_LEFT_OUT}"
    usual = statistics.median_low([sizes[device] for device in sizes.keys() - constant] or [math.inf])
    # Of two boards that differ, only one that never changes is known to be the faulty one.
    suspects = sizes if len(sizes) > 2 else constant
    return {
        device: f"its readings are {sizes[device] / usual:,.0f} times the usual, {_LEFT_OUT}"
        for device in suspects
        if 0 < usual < sizes[device] / _MOST_TIMES_THE_USUAL_READING
    } | (stuck if len(stuck) < len(moments) else {})


def flags_for(excesses: Mapping[str, float], fleet_size: int) -> dict[str, str]:
    """From how many times the bound each device's update was. If most are over it, no board is to blame."""
    over = {device: excess for device, excess in excesses.items() if excess > 1}
    if len(over) <= len(excesses) / 2 or len(over) < min(2, fleet_size):
        far = {device: excess for device, excess in over.items() if excess > _WORTH_A_WARNING}
        return {device: f"its update was {excess:.3g} times the bound" for device, excess in far.items()}
    usual = statistics.median(over.values())
    blame_settings(diverged=usual > DIVERGED_TIMES_THE_BOUND, far=usual > _WORTH_A_WARNING)
    return {}


def blame_settings(*, diverged: bool, far: bool = False) -> None:
    """For when most updates were over the bound."""
    if diverged:
        raise RunError("training diverged: most updates are far past `update_bound`; lower `learning_rate`")
    log.log(
        logging.WARNING if far else logging.DEBUG,
        "most updates were cut to `update_bound`: raise it, or lower `learning_rate`",
    )
