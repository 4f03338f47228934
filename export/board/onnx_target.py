"""Convolutions, linear layers and pools as standard ONNX operators.

int8 is written as quantise and dequantise nodes around float operators, which runtimes fuse.
"""

import numpy as np

from export import network
from export.board.values import Grid, Numbers, Weights
from export.lowering.layers import CHANNELS_LAST, Stored
from export.lowering.primitives import transpose
from export.lowering.tape import Value
from learn.layout import Floats

# On x86 without VNNI, ONNX Runtime adds pairs of products in 16 bits, which larger weights would overflow.
_WEIGHT_LEVELS = 64
_BLOCK = 8  # the runtime's fast convolutions take channels in blocks of this many, or a single one
_CHEAP_TO_REORDER = 2048  # elements: up to here, leaving that layout once beats leaving it after each pool


class OnnxTarget:
    """Implements `export.board.forward.Target`."""

    def per_channel(self, numbers: Numbers, window: int) -> Value:
        # The runtime expands this once, on loading. Broadcasting a few channels on every call is slow.
        shape = (window, *numbers.shape)
        return numbers.emit("Expand", shape, shape=shape)

    def for_reducing(self, windows: Stored) -> Stored:
        return Stored.plain(windows.in_torch_order())

    def convolve(self, x: Stored, weights: Weights, operation: network.Conv) -> Stored:
        sliding, kernel = operation.sliding, weights.kernel[:, :, None]
        batch, inputs, length = x.torch_shape
        outputs, positions = len(kernel), sliding.positions(length)
        simple = operation.groups == sliding.dilation == 1 and not weights.grids
        if simple and x.order == CHANNELS_LAST:
            # Interleaved channels are one long signal that the kernel crosses a sample at a step. Read so,
            # the windows need no transpose and any channel count gets the runtime's direct convolution.
            image = x.value.reshape(batch, 1, 1, length * inputs)
            kernel = kernel.swapaxes(1, 3).reshape(outputs, 1, 1, sliding.size * inputs)
            step = inputs
        elif simple and inputs % _BLOCK and x.value not in x.value.tape.reshaped_from:
            # As the rows of one grey image, these channels too get the direct convolution.
            image, step = x.in_torch_order().reshape(batch, 1, inputs, length), 1
            kernel = kernel.swapaxes(1, 2)
        else:
            image, step = _as_image(x), 1
        before, after = sliding.padding
        result = self._entering(image, weights).emit(
            "Conv",
            *_parameters(image, kernel, weights),
            shape=(batch, outputs, 1, positions),
            strides=(1, sliding.stride * step),
            dilations=(1, sliding.dilation),
            pads=(0, before * step, 0, after * step),
            group=operation.groups,
        )
        return Stored.plain(self._leaving(result, weights).reshape(batch, outputs, positions))

    def linear(self, rows: Value, weights: Weights) -> Value:
        parameters, shape = _parameters(rows, weights.kernel, weights), rows.resized(1, len(weights.kernel))
        return self._leaving(
            self._entering(rows, weights).emit("Gemm", *parameters, shape=shape, transB=1), weights
        )

    def pool(self, x: Stored, operation: network.Pool) -> Stored:
        sliding = operation.sliding
        batch, channels, length = x.torch_shape
        result = _as_image(x).emit(
            "MaxPool" if operation.kind == "max" else "AveragePool",
            shape=(batch, channels, 1, sliding.positions(length)),
            kernel_shape=(1, sliding.size),
            strides=(1, sliding.stride),
        )
        return Stored.plain(result.reshape(batch, channels, sliding.positions(length)))

    def over_time(self, x: Stored, layer: network.Layer) -> Stored:
        # A convolution's large result is pooled as the image that it is, in the runtime's own blocked layout.
        signal = x.in_torch_order()
        source = signal.tape.reshaped_from.get(signal, signal)
        _, channels, length = signal.shape
        if source.shape == (*signal.shape[:2], 1, length) and channels * length > _CHEAP_TO_REORDER:
            signal = source
        mean = layer.operation == network.Reduce("mean", (2,))
        shape = (*signal.shape[:2], *(1 for _ in signal.shape[2:]))
        result = signal.emit("GlobalAveragePool" if mean else "GlobalMaxPool", shape=shape)
        return Stored.plain(result.reshape(*layer.shape))

    def quantise(self, x: Value, grid: Grid) -> Value:
        return x.emit("QuantizeLinear", grid.scale, Numbers.of(x.tape, np.uint8(grid.zero)))

    def dequantise(self, x: Value, grid: Grid) -> Value:
        return x.emit("DequantizeLinear", grid.scale, Numbers.of(x.tape, np.uint8(grid.zero)))

    def _entering(self, x: Value, weights: Weights) -> Value:
        return self.dequantise(x, weights.grids[0]) if weights.grids else x

    def _leaving(self, x: Value, weights: Weights) -> Value:
        if weights.relu and not (weights.grids and weights.grids[1].zero == 0):
            x = x.emit("Relu")
        return self.quantise(x, weights.grids[1]) if weights.grids else x


def _as_image(x: Stored) -> Value:
    """[batch, channel, 1, time]. The runtime's fastest convolutions and pools are those for images."""
    if x.order == CHANNELS_LAST:  # as one transpose of four axes, which cancels against the runtime's own
        return transpose(x.value.reshape(x.value.shape[0], 1, *x.value.shape[1:]), 0, 3, 1, 2)
    batch, channels, length = x.torch_shape
    return x.in_torch_order().reshape(batch, channels, 1, length)


def _parameters(x: Value, kernel: Floats, weights: Weights) -> list[Value]:
    return [_in_float(each) for each in weights.stored(x.tape, kernel, _WEIGHT_LEVELS)]


def _in_float(numbers: Numbers) -> Value:
    if numbers.scales is None:
        return numbers
    # Zero points are optional, but without the kernel's ONNX Runtime does not fuse a linear layer.
    zeros = (
        [Numbers.of(numbers.tape, np.zeros(len(numbers.scales), np.int8))] if numbers.array.ndim > 1 else []
    )
    return numbers.emit("DequantizeLinear", Numbers.of(numbers.tape, numbers.scales), *zeros, axis=0)
