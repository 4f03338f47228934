"""Gives a new model the widths of one that has lost channels. Its classes may be others."""

import numpy as np
from msgspec.structs import replace

from export import network
from export.channels import Axes, find_channels
from export.errors import ModelError
from export.lowering.training import lower_network
from export.network import Layer, Network, Shape
from export.template import dense_kernel_size, read_network, refusing_misfits
from learn.graph import Graph
from learn.layout import Layout
from learn.model import Model


def narrowed_like(model: Model, slim: Graph) -> Model:
    """Each parameter keeps its leading values, for the caller to overwrite with trained ones.

    Axes that have channels take their sizes from `slim`. The others, such as the classes, keep the model's.
    """
    ours, theirs = read_network(model.graph), read_network(slim)
    _require(_outline(ours) == _outline(theirs))
    channels = find_channels(ours)
    tensors, weights, their_dense_size = [], [], 0
    for (tensor, span), other in zip(ours.layout.spans(), theirs.layout.tensors, strict=True):
        axes = channels.of_parameters[tensor.name]
        shape = _mixed(other.shape, tensor.shape, axes)
        _require(all(narrow <= wide for narrow, wide in zip(shape, tensor.shape, strict=True)))
        tensors.append(replace(tensor, shape=shape))
        weights.append(model.weights[span].reshape(tensor.shape)[tuple(map(slice, shape))].ravel())
        their_dense_size += (
            tensor.kernel * replace(tensor, shape=_mixed(tensor.shape, other.shape, axes)).size
        )
    _require(their_dense_size == dense_kernel_size(slim))  # or it was cut from a network of another width
    layers = tuple(map(_narrow_layer, ours.layers, theirs.layers, channels.of_layers))
    with refusing_misfits():
        program = lower_network(Network(Layout(tuple(tensors)), layers, ours.output), model.kernel_size)
    return Model(Graph.from_program(program), np.concatenate(weights))


def _narrow_layer(ours: Layer, theirs: Layer, axes: Axes) -> Layer:
    """Their operation has the groups, the dropout rate and the constants of the channels that are left."""
    shape = _mixed(theirs.shape, ours.shape, axes)
    if isinstance(ours.operation, network.Constant) and shape != theirs.shape:  # a number for each class
        _require(shape == ours.shape)
        return ours
    return replace(theirs, shape=shape)


def _mixed(for_channels: Shape, for_others: Shape, axes: Axes) -> Shape:
    return tuple(a if axis.any() else b for a, b, axis in zip(for_channels, for_others, axes, strict=True))


def _outline(net: Network) -> object:
    layers = [(type(layer.operation), layer.inputs, len(layer.shape)) for layer in net.layers]
    return layers, [(tensor.name, len(tensor.shape)) for tensor in net.layout.tensors], net.output


def _require(condition: bool) -> None:
    if not condition:
        raise ModelError("the earlier model lost its channels from another network: keep its model and width")
