"""Chooses the ranges and steps that a sum announces, and turns its totals into a query's answers."""

import math
from collections.abc import Sequence

import numpy as np

from coordinator.errors import RunError
from coordinator.recipe import Recipe
from coordinator.shapes import Shape
from coordinator.strategies.queries import Answers, Query
from learn.sums import READING_OFFSET
from wire import tasks
from wire.secure.fixed_point import FixedPoint, output_for
from wire.secure.messages import Encoding

# A range is so many times the devices' mean peak. Gradients differ more between devices and rounds.
_UPDATE_HEADROOM, _GRADIENT_HEADROOM = 2.0, 8.0
# Steps from zero to the range, at the least.
_LEVELS, _SQUARE_LEVELS, _FEWEST_LEVELS = 2**11 - 1, 2**8 - 1, 3
_USUAL_PEAK = 4.5  # of an update, in root mean squares, which is the unit of the delta codec's `step_up`
# For a task's first sum, when nothing is known of its sizes: the range, and the steps.
_FIRST_UPDATE, _FIRST_GRADIENT = (8.0, 2**16 - 1), (64.0, 2**22 - 1)
_LEAST_PEAK = 2.0**-24
# Bits before and after the point. Moments and int8 ranges come in the user's units, whatever those are.
_NUMBER_BITS, _UNIT_BITS = (12, 26), (64, 64)
_MOST_TIMES_THE_USUAL_READING = 10


class Plan:
    """For one query and the devices that will mask. `peaks` are from earlier sums of the same task."""

    def __init__(
        self, query: Query, shape: Shape, recipe: Recipe, weights: Sequence[int], peaks: Sequence[float]
    ) -> None:
        self._query, self._shape, self._bound = query, shape, recipe.update_bound
        self._is_update = query.task.returns == "weights"
        names = set(query.outputs) if shape.values else set()
        if self._is_update and "square" in names:  # Σw² follows from the updates' Σd and Σd²
            names.add("value")
        ranges, levels = self._scale(recipe, peaks)
        scales = {
            "value": (ranges, levels),
            "square": (ranges**2, max(levels, _SQUARE_LEVELS)),
            "sign": (np.ones_like(ranges), 1 if len(set(weights)) == 1 else _SQUARE_LEVELS),
        }
        outputs = [output_for(name, *scales[name], weights, fill=name != "sign") for name in sorted(names)]
        bits = _UNIT_BITS if isinstance(query.task, tasks.Moments | tasks.Calibrate) else _NUMBER_BITS
        self.encoding = Encoding(sum(weights), shape.sizes.tolist(), outputs, *bits, recipe.update_bound)
        self.coder = FixedPoint(self.encoding, len(weights), shape.numbers + len(shape.sizes), 2)
        self.values = shape.values * len(outputs) + shape.numbers  # from each device

    def _scale(self, recipe: Recipe, peaks: Sequence[float]) -> tuple[np.ndarray, int]:
        if len(peaks) != len(self._shape.sizes):
            first_range, levels = _FIRST_UPDATE if self._is_update else _FIRST_GRADIENT
            return np.full(len(self._shape.sizes), first_range), levels
        usual = np.maximum(peaks, _LEAST_PEAK)
        if self._is_update and recipe.codec == "delta":
            return usual, max(math.ceil(_USUAL_PEAK / recipe.step_up), _FEWEST_LEVELS)
        return usual * (_UPDATE_HEADROOM if self._is_update else _GRADIENT_HEADROOM), _LEVELS

    def read(self, total: bytes, devices: list[str], weights: Sequence[int]) -> Answers:
        """Also sets `peaks`, `clipped`, `over` and `far_over`."""
        totals, shape = self.coder.decode(total, weights), self._shape
        numbers, self.peaks = totals.numbers[: shape.numbers], totals.numbers[shape.numbers :]
        self.clipped, (self.over, self.far_over) = totals.clipped, totals.counts
        if isinstance(self._query.task, tasks.Moments):
            self._check_readings(numbers, *totals.counts)
            self.over = self.far_over = 0
        mean = {output.name: one for output, one in zip(self.encoding.outputs, totals.vectors, strict=True)}
        if self._is_update and "value" in mean:
            origin = shape.carrier.kept(self._query.models[0].weights).astype(np.float64)
            if "square" in mean:
                mean["square"] += origin * (origin + 2 * mean["value"])
            mean["value"] += origin
        mean = {name: shape.carrier.spread(one) for name, one in mean.items()}
        return Answers(devices, mean, numbers, error=totals.number_error)

    def _check_readings(self, moments: Sequence[float], sized: int, logarithms: int) -> None:
        """A stuck sensor cannot be left out of the scaler unseen, but its effect on the sum shows."""
        size = math.sqrt(max(*moments[len(moments) // 2 :], 0))
        usual = 2 ** (logarithms / sized - READING_OFFSET) if sized else math.inf
        if self.clipped or (self._bound and size > _MOST_TIMES_THE_USUAL_READING * usual):
            raise RunError(
                "some board's readings are far larger than the others' and would ruin the scaler. Secure "
                "aggregation hides which: look at each board's data with `sparsefleet data info`"
            )
