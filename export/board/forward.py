"""Lowers a trained model's forward pass for one file format.

A format's `Target` writes the layers for which its runtimes have fast operators. The others lower just as
they do for training, in float.
"""

from collections.abc import Mapping
from functools import partial
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from export import network
from export.board.constants import fold_constants
from export.board.deferring import Deferred, Deferring
from export.board.levels import level_penalties
from export.board.plan import Plan, has_kernel, keeps_grid
from export.board.values import Grid, Numbers, Weights
from export.lowering import primitives
from export.lowering.layers import CHANNELS_LAST, Stored, lower_layer
from export.lowering.tape import Tape, Value
from export.network import BATCH, Layer, Pool, Sliding, is_batched
from learn.layout import Floats
from learn.model import Model

_LOWEST = float(np.finfo(np.float32).min)


class Target(Protocol):
    def per_channel(self, numbers: Numbers, window: int) -> Value:
        """One number for each channel, in the form that broadcasts fastest over [batch, time, channel]."""

    def for_reducing(self, windows: Stored) -> Stored:
        """The windows in the order that suits `over_time`."""

    def convolve(self, x: Stored, weights: Weights, operation: network.Conv) -> Stored: ...

    def linear(self, rows: Value, weights: Weights) -> Value: ...

    def pool(self, x: Stored, operation: Pool) -> Stored:
        """With no padding and no dilation."""

    def over_time(self, x: Stored, layer: Layer) -> Stored:
        """The mean or the maximum of each channel."""

    def quantise(self, x: Value, grid: Grid) -> Value: ...

    def dequantise(self, x: Value, grid: Grid) -> Value: ...


class Forward:
    """The graph from `windows`, in the sensor's units, to each layer. With `grids` it is int8."""

    def __init__(self, model: Model, plan: Plan, target: Target, grids: Mapping[int, Grid]) -> None:
        self._model, self._plan, self._target, self._grids = model, plan, target, grids
        self._constants = fold_constants(plan, model)
        self._results: dict[int, Stored] = {}
        self._held_on: dict[int, Grid] = {}  # for the results that are int8
        # Each of these is in `_results` too, as true values. Only the nodes that are read reach the file.
        self._deferred: dict[int, Deferred] = {}
        self._deferring = Deferring(self._per_channel)
        self.windows = Value(Tape(), (BATCH, model.graph.window, model.graph.channels))
        for position, layer in plan.layers.items():
            result = self._scaled(model) if position == 0 else self._lower(position, layer)
            if result.torch_shape != layer.shape:
                raise ValueError(f"layer {position} gives the shape {result.torch_shape}, not {layer.shape}")
            self._results[position] = result

    def probabilities(self) -> Value:
        logits, model = self.in_float(self._plan.output).in_torch_order(), self._model
        if model.levels is not None:
            mean = Layer(network.Reduce("mean", (2,)), (0,), (BATCH, model.graph.channels, 1))
            level = self._target.over_time(self._unscaled, mean).in_torch_order()
            logits = logits - level_penalties(level, model.levels, model.scaler)
        return logits.emit("Softmax")

    def in_float(self, position: int) -> Stored:
        result = self._results[position]
        if position not in self._held_on:
            return result
        return result.holding(self._target.dequantise(result.value, self._held_on[position]))

    def _scaled(self, model: Model) -> Stored:
        windows = Stored(self.windows, CHANNELS_LAST)
        if any(layer.inputs == (0,) and _pools_all_time(layer) for layer in self._plan.layers.values()):
            windows = self._target.for_reducing(windows)
        self._unscaled = windows
        if not model.scaler.blob:
            return windows
        self._deferred[0] = self._deferring.scaled(
            windows, *model.scaler.mean_and_scale(model.graph.channels)
        )
        return self._deferring.settled(self._deferred[0])

    def _per_channel(self, array: Floats, x: Stored) -> Value:
        numbers = Numbers.of(x.value.tape, array)
        if x.order == CHANNELS_LAST:
            return self._target.per_channel(numbers, x.torch_shape[2])
        return numbers.reshape(len(array), 1)

    def _lower(self, position: int, layer: Layer) -> Stored:
        if not is_batched(layer.shape):
            return Stored.plain(Numbers.of(self.windows.tape, self._constants[position]))
        if has_kernel(layer):
            return self._weighted(position, layer)
        if deferred := self._defer(layer):
            self._deferred[position] = deferred
            return self._deferring.settled(deferred)
        if keeps_grid(layer) and layer.inputs[0] in self._held_on:
            self._held_on[position] = self._held_on[layer.inputs[0]]
            return self._unweighted(layer, [self._results[layer.inputs[0]]])
        return self._unweighted(layer, [self.in_float(source) for source in layer.inputs])

    def _defer(self, layer: Layer) -> Deferred | None:
        if self._deferred.keys().isdisjoint(layer.inputs):
            return None
        inputs: list[Deferred | float] = []
        for source in layer.inputs:
            shape = self._plan.layers[source].shape
            if not shape:
                inputs.append(float(self._constants[source]))
            elif len(shape) == 3 and is_batched(shape):
                inputs.append(self._deferred.get(source) or Deferred.nothing(self.in_float(source)))
            else:
                return None
        return self._deferring.through(layer, inputs, partial(self._unweighted, layer))

    def _unweighted(self, layer: Layer, inputs: list[Stored]) -> Stored:
        if isinstance(layer.operation, Pool):
            return self._pool(inputs[0], layer.operation)
        if isinstance(layer.operation, network.Reduce) and layer.operation.kind == "max":
            # The two differ only in their gradients, and this one is a single node.
            layer = replace(layer, operation=replace(layer.operation, kind="amax"))
        if _pools_all_time(layer):
            return self._target.over_time(inputs[0], layer)
        return lower_layer(layer, inputs)

    def _weighted(self, position: int, layer: Layer) -> Stored:
        source, kernel_at, *bias_at = layer.inputs
        kernel = self._constants[kernel_at]
        bias = np.zeros(len(kernel), np.float32) + (self._constants[bias_at[0]] if bias_at else 0)
        groups = layer.operation.groups if isinstance(layer.operation, network.Conv) else 1
        if kernel.shape[1] * groups != self._plan.layers[source].shape[1 if kernel.ndim == 3 else -1]:
            raise ValueError(f"the kernel of layer {position} does not fit its input")

        grids = None
        if self._grids and position in self._plan.int8:
            grids = (self._held_on.get(source) or self._grids[source], self._grids[position])
            self._held_on[position] = grids[1]
        if isinstance(layer.operation, network.Linear):
            source, kernel = self._before_flattening(source, kernel)
        deferred = self._deferred.get(source)
        if grids:
            x = self._in_int8(source, grids[0])
        elif deferred and source != layer.inputs[0]:
            x, (kernel, bias) = deferred.stored, deferred.absorbed_by(kernel, bias)
        elif deferred and isinstance(layer.operation, network.Conv) and groups == 1:
            # The offset cannot go into the bias, since the padding has none.
            x, kernel = (
                self._deferring.centred(deferred),
                kernel * deferred.factor[:, None].astype(np.float32),
            )
        else:
            x = self.in_float(source)
        weights = Weights(kernel, bias, position in self._plan.rectified, grids)
        if isinstance(layer.operation, network.Conv):
            return self._target.convolve(x, weights, layer.operation)
        rows = (
            x.in_torch_order()
            if source == layer.inputs[0]
            else x.value.reshape(x.value.shape[0], kernel.shape[1])
        )
        return Stored.plain(self._target.linear(primitives.as_matrix(rows), weights).reshape(*layer.shape))

    def _before_flattening(self, position: int, kernel: Floats) -> tuple[int, Floats]:
        """Reordering a kernel's columns once spares every window the transpose into torch's order."""
        layer = self._plan.layers[position]
        if isinstance(layer.operation, network.Reshape) and len(layer.shape) == 2:
            before = self._results[layer.inputs[0]]
            if before.value.shape[0] == layer.shape[0]:
                columns = kernel.reshape(len(kernel), *before.torch_shape[1:]).transpose(before.order)
                return layer.inputs[0], columns.reshape(kernel.shape)
        return position, kernel

    def _in_int8(self, position: int, grid: Grid) -> Stored:
        result = self._results[position]
        return (
            result if position in self._held_on else result.holding(self._target.quantise(result.value, grid))
        )

    def _pool(self, x: Stored, operation: Pool) -> Stored:
        sliding, time = operation.sliding, x.order.index(2)
        padded = primitives.pad(x.value, time, *sliding.padding, _LOWEST if operation.kind == "max" else 0.0)
        if sliding.dilation == 1:
            return self._target.pool(
                x.holding(padded), Pool(operation.kind, Sliding(sliding.size, sliding.stride))
            )
        # Only a maximum can be dilated, and TFLite has no operator for that.
        starts = range(0, padded.shape[time] - sliding.span + 1, sliding.stride)
        best, *others = (
            primitives.take(padded, time, range(tap, tap + starts.stop, starts.step))
            for tap in range(0, sliding.span, sliding.dilation)
        )
        for other in others:
            best = best.emit("Max", other)
        return x.holding(best)


def _pools_all_time(layer: Layer) -> bool:
    match layer.operation:
        case network.Reduce("mean" | "max" | "amax", (2,)):
            return len(layer.shape) == 3 and is_batched(layer.shape)
    return False
