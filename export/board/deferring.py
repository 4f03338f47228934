"""Puts off the scaler's arithmetic, in the hope that a kernel absorbs it or that it cancels.

A factor and an offset for each channel pass through means, products, roots and the like as mere bookkeeping.
They become nodes only where another kind of layer needs the true values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from export import network
from export.lowering.layers import Stored
from export.lowering.tape import Value
from export.network import Layer
from learn.layout import Floats

PerChannel = NDArray[np.float64]

# In units of the scaled windows. A larger offset would cost the sums that carry it too many digits.
_LARGEST_OFFSET = 4.0
# Values that owe more than this factor, or its inverse, could leave float32's range.
_LARGEST_FACTOR = 2.0**40


@dataclass(frozen=True)
class Deferred:
    """Stands for (stored − offset) · factor, as [batch, channel, time]. Factors are positive."""

    stored: Stored
    offset: PerChannel
    factor: PerChannel

    @classmethod
    def nothing(cls, stored: Stored) -> "Deferred":
        channels = stored.torch_shape[1]
        return cls(stored, np.zeros(channels), np.ones(channels))

    def absorbed_by(self, kernel: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """For a linear layer that reads each window's values as they lie in memory."""
        _, *shape = self.stored.value.shape
        offset, factor = (
            np.broadcast_to(each[:, None] if self.stored.order[1] == 1 else each, shape).ravel()
            for each in (self.offset, self.factor)
        )
        return (kernel * factor).astype(np.float32), (bias - kernel @ (offset * factor)).astype(np.float32)


class Deferring:
    """`operand` makes one number for each channel into a value that broadcasts over the given result."""

    def __init__(self, operand: Callable[[Floats, Stored], Value]) -> None:
        self._operand = operand

    def scaled(self, windows: Stored, mean: Floats, scale: Floats) -> Deferred:
        x = Deferred(windows, mean.astype(np.float64), 1 / scale.astype(np.float64))
        if not _in_range(x):
            return Deferred.nothing(self.settled(x))
        if np.abs(x.offset * x.factor).max() > _LARGEST_OFFSET:
            return Deferred(self.centred(x), np.zeros_like(x.offset), x.factor)
        return x

    def centred(self, x: Deferred) -> Stored:
        """What still lacks the factor."""
        offset = x.offset.astype(np.float32)
        return (
            x.stored.holding(x.stored.value - self._operand(offset, x.stored)) if offset.any() else x.stored
        )

    def settled(self, x: Deferred) -> Stored:
        centred, factor = self.centred(x), x.factor.astype(np.float32)
        if (factor == 1).all():
            return centred
        return centred.holding(centred.value * self._operand(factor, centred))

    def through(
        self, layer: Layer, inputs: Sequence[Deferred | float], lower: Callable[[list[Stored]], Stored]
    ) -> Deferred | None:
        """The layer's result, or None if it needs true values. `lower` applies the layer to its inputs."""

        def of_centred(factor: PerChannel, *operands: Deferred) -> Deferred:
            centred = {id(each): self.centred(each) for each in operands}
            return Deferred(lower([centred[id(each)] for each in operands]), np.zeros_like(factor), factor)

        match layer.operation, *inputs:
            case network.Reduce("mean" | "max" | "amax", (2,)), Deferred() as x:
                result = replace(x, stored=lower([x.stored]))
            case network.Arithmetic("add"), Deferred() as x, float(number):
                result = replace(x, offset=x.offset - number / x.factor)
            case network.Arithmetic("sub"), Deferred() as x, Deferred() as y if (x.factor == y.factor).all():
                offset = x.offset - y.offset
                result = Deferred(
                    lower([x.stored, y.stored]), offset, np.broadcast_to(x.factor, offset.shape)
                )
            case network.Arithmetic("mul"), Deferred() as x, Deferred() as y:
                result = of_centred(x.factor * y.factor, x, y)
            case network.Arithmetic("div"), Deferred() as x, Deferred() as y:
                result = of_centred(x.factor / y.factor, x, y)
            case network.Pointwise("sqrt"), Deferred() as x:
                result = of_centred(np.sqrt(x.factor), x)
            case network.Pointwise("log"), Deferred() as x:
                result = Deferred(lower([self.centred(x)]), -np.log(x.factor), np.ones_like(x.factor))
            case network.Concat(1), *_:
                parts = [each for each in inputs if isinstance(each, Deferred)]
                result = Deferred(
                    lower([each.stored for each in parts]),
                    np.concatenate([each.offset for each in parts]),
                    np.concatenate([each.factor for each in parts]),
                )
            case _:
                return None
        return result if _in_range(result) else None


def _in_range(x: Deferred) -> bool:
    factors = np.maximum(x.factor, 1 / x.factor)
    return bool(factors.max() <= _LARGEST_FACTOR and np.abs(x.offset).max() <= _LARGEST_FACTOR**2)
