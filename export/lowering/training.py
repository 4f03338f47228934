"""Builds the whole program: forward pass, mean cross-entropy and the gradient of the flat weights."""

import math
from collections import Counter

import numpy as np
from msgspec.structs import replace

from export import network
from export.lowering import pointwise, primitives
from export.lowering.layers import CHANNELS_LAST, Stored, lower_layer
from export.lowering.tape import Tape, Value
from export.network import BATCH, Layer, Network
from export.template import write_template
from learn.graph_format import Dropout, Program
from learn.graph_proto import FLOAT32

_SHORT_ROW = 32


def lower_network(net: Network, dense_kernel_size: int | None = None, *, weighted: bool = False) -> Program:
    """`dense_kernel_size` is for a network that has lost channels: the kernel weights that it had before.

    With `weighted`, a last mask scales each window's part in the loss, so that a batch can be padded.
    """
    _, channels, window = net.layers[0].shape
    tape = Tape()
    weights = Value(tape, (net.layout.size,))
    windows = Value(tape, (BATCH, window, channels))
    labels = Value(tape, (BATCH,))

    logits, masks = _forward(net, weights, windows)
    parts = Value(tape, (BATCH, 1)) if weighted else None
    masks |= {parts: 0.0} if parts else {}
    loss, logits_gradient = _cross_entropy(logits, labels, parts)
    gradient = tape.gradient(logits, logits_gradient, weights)

    nodes, (at_logits, at_loss, at_gradient) = tape.finish(
        [weights, windows, labels, *masks], [logits, loss, gradient]
    )
    dropouts = tuple(Dropout((-mask.shape[0], *mask.shape[1:]), rate) for mask, rate in masks.items())
    template = write_template(net, dense_kernel_size or net.layout.kernel_size)
    classes = logits.shape[1]
    return Program(
        net.layout, window, channels, classes, dropouts, nodes, at_logits, at_loss, at_gradient, template
    )


def _forward(net: Network, weights: Value, windows: Value) -> tuple[Value, dict[Value, float]]:
    """The logits, and each dropout mask with its rate."""
    tensors = net.layout.tensors
    parts = primitives.split(weights, [tensor.size for tensor in tensors], 0)
    parameters = {tensor.name: part for tensor, part in zip(tensors, parts, strict=True)}
    masks: dict[Value, float] = {}
    results: list[Stored] = []
    layers = _relu_after_pooling(net)
    for layer in layers:
        inputs = [results[position] for position in layer.inputs]
        match layer.operation:
            case network.Input():
                result = Stored(windows, CHANNELS_LAST)
            case network.Parameter(name):
                result = Stored.plain(parameters[name].reshape(*layer.shape))
            case network.Constant(data):
                numbers = np.frombuffer(data, "<f4").reshape(layer.shape)
                result = Stored.plain(primitives.constant(weights.tape, numbers))
            case network.Dropout(rate, whole_channels):
                shape = (*layer.shape[:2], 1) if whole_channels else layer.shape
                order = CHANNELS_LAST if len(shape) == 3 else tuple(range(len(shape)))
                mask = Value(weights.tape, tuple(shape[axis] for axis in order))
                masks[mask] = rate
                x, factors, before = inputs[0].in_order(order), mask, layers[layer.inputs[0]]
                if before.operation == network.Pointwise("relu"):  # one gate for both saves a pass each way
                    x = results[before.inputs[0]].in_order(order)
                    factors = primitives.indicator("Greater", x, 0) * mask
                result = Stored(x * factors, order)
            case network.Arithmetic():
                result = lower_layer(layer, _without_short_broadcasts(inputs))
            case _:
                result = lower_layer(layer, inputs)
        results.append(result)
    return results[net.output].in_torch_order(), masks


def _without_short_broadcasts(operands: list[Stored]) -> list[Stored]:
    """The runtime broadcasts a row at a time. With few channels, it pays to repeat them along time first."""
    _, signal = sorted(operands, key=lambda each: abs(math.prod(each.value.shape)))
    if signal.order != CHANNELS_LAST or not 1 < signal.value.shape[2] <= _SHORT_ROW:
        return operands
    _, length, channels = signal.value.shape
    return [
        Stored(primitives.repeat(each.in_order(CHANNELS_LAST), 1, length), CHANNELS_LAST)
        if each.torch_shape[-2:] == (channels, 1) and len(each.order) <= 3
        else each
        for each in operands
    ]


def _relu_after_pooling(net: Network) -> list[Layer]:
    """ReLU and max pooling commute, gradients included, and pooling first leaves ReLU less to do."""
    layers = list(net.layers)
    readers = Counter(position for layer in layers for position in layer.inputs)
    for position, layer in enumerate(layers):
        if isinstance(layer.operation, network.Pool) and layer.operation.kind == "max":
            (source,) = layer.inputs
            relu = layers[source]
            if relu.operation == network.Pointwise("relu") and readers[source] == 1:
                layers[source] = replace(layer, inputs=relu.inputs)
                layers[position] = replace(layer, operation=relu.operation)
    return layers


def _cross_entropy(logits: Value, labels: Value, parts: Value | None) -> tuple[Value, Value]:
    """The batch's mean loss, and its gradient at the logits."""
    batch = labels.emit("Shape", shape=(1,)).emit("Cast", to=FLOAT32)
    targets = primitives.identity_matrix(logits.tape, logits.shape[1]).emit(
        "Gather", labels, shape=logits.shape
    )
    log_probabilities = pointwise.log_softmax(logits, 1)

    def weigh(rows: Value) -> Value:
        return rows * parts if parts else rows

    loss = primitives.total(weigh(log_probabilities * targets), (0, 1)).reshape(1) / -batch
    return loss, weigh(pointwise.exp(log_probabilities) - targets) / batch
