"""Pruning by channel: CA-AFP's score is pooled over each channel's weights, and the lowest leave the model.

The widest layer always loses the next channel. Equal shares would starve narrow layers, and scores of
different layers do not compare. Nothing regrows, since a removed channel has no gradient.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from export.channels import FIXED, Channels, find_channels
from export.errors import ModelError
from export.slimming import slim_graph
from export.template import dense_kernel_size, read_network
from learn.graph import Graph
from learn.layout import Bools, Layout
from learn.mask import Mask
from learn.model import Model
from learn.pruning import Schedule, Vector


def check_prunable(graph: Graph, sparsity: float) -> None:
    """Raises ModelError unless removing channels can reach this sparsity."""
    channels = find_channels(read_network(graph))
    keep = np.ones(channels.count, np.bool_)
    keep[_removal_order(graph.layout, channels, np.zeros(channels.count))] = False
    most = _sparsity(graph.layout, channels, keep, dense_kernel_size(graph))
    if most == 0:
        raise ModelError(
            "no channel of this model can be removed: each is an input or a class, or is mixed with its "
            'neighbours by a norm, a softmax, a slice or a reduction; use pruning = "weights"'
        )
    if most < sparsity:
        raise ModelError(
            f"removing channels can take this model to a sparsity of {math.floor(most * 100) / 100} at most, "
            f'with one left in each layer: lower `sparsity` from {sparsity}, or use pruning = "weights"'
        )


def remove_channels(
    model: Model, score: Vector, variance: Vector, schedule: Schedule
) -> tuple[Model, Vector, dict[str, Any]]:
    """The smaller model, the variance of its weights, and what changed in each layer."""
    check_prunable(model.graph, schedule.target)
    layout, dense = model.graph.layout, dense_kernel_size(model.graph)
    channels = find_channels(read_network(model.graph))
    keep = np.ones(channels.count, np.bool_)
    goal = schedule.goal_from(_sparsity(layout, channels, keep, dense))
    for channel in _removal_order(layout, channels, _pooled(layout, channels, score)):
        if _sparsity(layout, channels, keep, dense) >= goal:
            break
        keep[channel] = False

    if not keep.all():
        graph, kept = slim_graph(model.graph, channels, keep)
        model = Model(graph, model.weights[kept], Mask(model.mask.keep[kept]), model.scaler, model.pace)
        variance = variance[kept]
    changes = {
        new.name: {"shape": list(new.shape), "pruned": old.size - new.size, "regrown": 0}
        for old, new in zip(layout.tensors, model.graph.layout.tensors, strict=True)
        if old.kernel
    }
    return model, variance, changes


def _sparsity(layout: Layout, channels: Channels, keep: Bools, dense: int) -> float:
    kernels = (channels.of_parameters[tensor.name] for tensor, _ in layout.kernels())
    return (dense - sum(math.prod(int(keep[axis].sum()) for axis in axes) for axes in kernels)) / dense


def _pooled(layout: Layout, channels: Channels, score: Vector) -> Vector:
    """A channel's mean score in each kernel that writes or reads it, summed over those kernels."""
    pooled = np.zeros(channels.count)
    for tensor, span in layout.kernels():
        for position, axis in enumerate(channels.of_parameters[tensor.name]):
            means = (
                np.moveaxis(score[span].reshape(tensor.shape), position, 0)
                .reshape(len(axis), -1)
                .mean(axis=1)
            )
            members = np.bincount(axis, minlength=channels.count)
            pooled += np.bincount(axis, means, channels.count) / np.maximum(members, 1)
    return pooled


def _removal_order(layout: Layout, channels: Channels, scores: Vector) -> list[int]:
    """Every channel that can go. Channels in the same kernels are rivals, and the best of them stays."""
    places: dict[int, dict[tuple[str, int], int]] = defaultdict(dict)
    for tensor, _ in layout.kernels():
        for position, axis in enumerate(channels.of_parameters[tensor.name]):
            for number, indices in zip(*np.unique(axis[axis != FIXED], return_counts=True), strict=True):
                places[int(number)][tensor.name, position] = int(indices)
    rivals = defaultdict(list)
    for channel in sorted(places, key=lambda channel: -scores[channel]):
        rivals[tuple(places[channel])].append(channel)

    # The width that a channel's layer has while that channel is its worst. A norm's group counts in full.
    widths = {
        channel: rank * min(places[channel].values())
        for best_first in sorted(rivals.values(), key=min)
        for rank, channel in enumerate(best_first[1:], 2)
    }
    return sorted(widths, key=lambda channel: -widths[channel])
