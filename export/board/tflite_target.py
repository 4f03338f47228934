"""Convolutions, linear layers and pools as TFLite's own operators, on [batch, 1, time, channel].

A node has the name of a TFLite operator, and its attributes are fields of that operator's options.
"""

from dataclasses import dataclass, field

import numpy as np

from export import network
from export.board.values import Grid, Numbers, Weights
from export.lowering.layers import CHANNELS_LAST, Stored, lower_layer
from export.lowering.tape import Value
from export.network import Shape, Sliding

_SAME, _VALID = 0, 1  # Padding
_WEIGHT_LEVELS = 127


@dataclass(frozen=True, eq=False)
class ResultGrid(Value):
    """Not a tensor: as a node's last operand, it gives the grid of the node's result."""

    grid: Grid = field(kw_only=True)


class TfliteTarget:
    """Implements `export.board.forward.Target`."""

    def per_channel(self, numbers: Numbers, window: int) -> Value:
        return numbers

    def for_reducing(self, windows: Stored) -> Stored:
        return windows

    def convolve(self, x: Stored, weights: Weights, operation: network.Conv) -> Stored:
        sliding, image = operation.sliding, _as_image(x)
        batch, _, length, inputs = image.shape
        outputs, positions = len(weights.kernel), sliding.positions(length)
        same = _pads_as_same(sliding, length)
        if not same and any(sliding.padding):
            paddings = Numbers.of(image.tape, np.array([(0, 0), (0, 0), sliding.padding, (0, 0)], np.int32))
            image = image.emit("PAD", paddings, shape=image.resized(2, length + sum(sliding.padding)))

        taps = weights.kernel.transpose(0, 2, 1)[:, None]
        kernel, bias = weights.stored(image.tape, taps, _WEIGHT_LEVELS)
        operator, options = "CONV_2D", {"padding": _SAME if same else _VALID, "strideH": 1}
        options.update(strideW=sliding.stride, dilationWFactor=sliding.dilation)
        if operation.groups == inputs > 1:
            operator, options["depthMultiplier"] = "DEPTHWISE_CONV_2D", outputs // inputs
            kernel = Numbers.of(image.tape, kernel.array.swapaxes(0, 3), kernel.scales)
        result = _weighted(operator, image, kernel, bias, weights, (batch, 1, positions, outputs), options)
        return Stored(result.reshape(batch, positions, outputs), CHANNELS_LAST)

    def linear(self, rows: Value, weights: Weights) -> Value:
        kernel, bias = weights.stored(rows.tape, weights.kernel, _WEIGHT_LEVELS)
        return _weighted("FULLY_CONNECTED", rows, kernel, bias, weights, rows.resized(1, bias.shape[0]), {})

    def pool(self, x: Stored, operation: network.Pool) -> Stored:
        sliding, image = operation.sliding, _as_image(x)
        batch, _, length, channels = image.shape
        result = image.emit(
            "MAX_POOL_2D" if operation.kind == "max" else "AVERAGE_POOL_2D",
            shape=image.resized(2, sliding.positions(length)),
            padding=_VALID,
            strideH=1,
            strideW=sliding.stride,
            filterHeight=1,
            filterWidth=sliding.size,
        )
        return Stored(result.reshape(batch, sliding.positions(length), channels), CHANNELS_LAST)

    def over_time(self, x: Stored, layer: network.Layer) -> Stored:
        return lower_layer(layer, [x])

    def quantise(self, x: Value, grid: Grid) -> Value:
        return x.emit("QUANTIZE", ResultGrid(x.tape, (), grid=grid))

    def dequantise(self, x: Value, grid: Grid) -> Value:
        return x.emit("DEQUANTIZE")


def _as_image(x: Stored) -> Value:
    signal = x.in_order(CHANNELS_LAST)
    return signal.reshape(signal.shape[0], 1, *signal.shape[1:])


def _pads_as_same(sliding: Sliding, length: int) -> bool:
    """TFLite's only padding gives a position for each stride, and puts the odd zero last."""
    positions = -(-length // sliding.stride)
    total = max((positions - 1) * sliding.stride + sliding.span - length, 0)
    return sliding.positions(length) == positions and sliding.padding[0] == total // 2


def _weighted(
    operator: str,
    x: Value,
    kernel: Value,
    bias: Value,
    weights: Weights,
    shape: Shape,
    options: dict[str, int],
) -> Value:
    grid = [ResultGrid(x.tape, (), grid=weights.grids[1])] if weights.grids else []
    return x.emit(
        operator, kernel, bias, *grid, shape=shape, fusedActivationFunction=int(weights.relu), **options
    )
