"""Checks the results of one query and adds them up as they arrive."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from coordinator import accelerator
from coordinator.bounds import NormBound, outlying_readings
from coordinator.errors import RunError
from coordinator.shapes import shape_of
from coordinator.strategies.queries import Answer, Answers, Query
from learn.layout import Floats
from learn.sums import OUTPUTS, add_fixed_point, from_fixed_point
from wire import tasks
from wire.codec import Codec, decode_numbers
from wire.errors import ProtocolError
from wire.messages import Result

_LARGE_SUM = 2**17  # values; fewer are added up sooner than they reach a GPU


def check_outputs(query: Query) -> None:
    if unknown := set(query.outputs) - OUTPUTS.keys():
        raise RunError(f"a query asks for {', '.join(sorted(unknown))}; the outputs are {', '.join(OUTPUTS)}")
    if (query.relative or query.choice) and not isinstance(query.task, tasks.Losses):
        raise RunError("only a query of Losses can be `relative` or a `choice`")


class Tally:
    def __init__(
        self, query: Query, records: Mapping[str, int], channels: int, codec: Codec, bound: float = 0
    ) -> None:
        check_outputs(query)
        self.query, self.shape, self._codec = query, shape_of(query, channels), codec
        weights = {device: records[device] if query.by_records else 1 for device in query.devices}
        total = sum(weights.values()) or 1
        self._shares = {device: weight / total for device, weight in weights.items()}
        # Whole numbers add up alike anywhere.
        self._adder = accelerator.current() if self.shape.values >= _LARGE_SUM else accelerator.PROCESSOR
        zeros = partial(np.zeros, self.shape.values, np.int64)
        self._totals = {name: self._adder.put(zeros()) for name in query.outputs if self.shape.values}
        self._numbers: dict[str, NDArray[np.float64]] = {}
        self._each: dict[str, Answer] = {}
        self._choices: dict[str, int] = {}
        self._norm_bound = NormBound(query, bound) if bound and self.shape.values else None
        self._bounds_readings = bool(bound) and isinstance(query.task, tasks.Moments)
        self.excesses: dict[str, float] = {}  # each update, as a multiple of the bound
        self.outliers: dict[str, str] = {}

    def add(self, device: str, result: Result) -> None:
        """A result that raises has changed nothing."""
        if self.query.choice:
            if len(result.counts) != 1 or result.counts[0] >= len(self.query.models):
                raise ProtocolError("it chose none of the models")
            self._choices[device] = result.counts[0]
            return
        values = self._values(result.vector)
        numbers = decode_numbers(result.numbers, self.shape.numbers)
        if len(result.counts) != self.shape.counts:
            raise ProtocolError(f"expected {self.shape.counts} counts, got {len(result.counts)}")
        if self._norm_bound:
            values, self.excesses[device] = self._norm_bound.apply(values)
        if self._totals:
            add_fixed_point(self._totals, self._adder.put(values), self._shares[device], self._adder.xp)
        self._numbers[device] = numbers
        if self.query.each:
            vector, condense = self.shape.carrier.spread(values), self.query.condense
            self._each[device] = Answer(condense(vector) if condense else vector, numbers, result.counts)

    def _values(self, vector: bytes) -> Floats:
        if not (vector or self.shape.values):
            return np.empty(0, np.float32)
        values = self._codec.decode(vector, self.shape.sizes)
        if self.query.task.returns == "weights" and not self._codec.exact:
            # The device started from the rounded model. Its update goes onto the exact one, so what
            # rounding left out is not lost but sent with a later model: this is the error feedback.
            values += self.shape.carrier.kept(self.query.models[0].weights)
        return values

    def answers(self) -> Answers:
        if self.query.choice:
            choices = {
                device: self._choices[device] for device in self.query.devices if device in self._choices
            }
            return Answers(list(choices), choices=choices)
        if self._bounds_readings:
            self.outliers = outlying_readings(self._numbers)
        counted = self._numbers.keys() - self.outliers.keys()
        devices = [device for device in self.query.devices if device in counted]
        if not devices:
            return Answers()
        shares = math.fsum(self._shares[device] for device in devices)
        mean = {
            name: self.shape.carrier.spread(from_fixed_point(self._adder.get(total), shares))
            for name, total in self._totals.items()
        }
        # Numbers are few and of any size, so they are kept and summed in the query's order instead.
        numbers = (
            np.sum([self._shares[device] * self._numbers[device] for device in devices], axis=0) / shares
        )
        each = {device: self._each[device] for device in devices if self.query.each}
        return Answers(devices, mean, numbers.tolist(), each)
