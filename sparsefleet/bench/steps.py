"""One training step on the board's path, beside torch eager where there is torch.

Both sides take the same batch through the same network, with dropout on and an Adam update. Times are the
CPU time of the one thread that they run on. In the pruned rows torch's network is still dense.
"""

import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from export.channels import find_channels
from export.slimming import slim_graph
from export.template import read_network
from learn.graph import Graph
from learn.layout import Floats, Labels
from learn.onnx_engine import OnnxEngine
from learn.optimisers import Adam
from sparsefleet.bench.table import Row
from sparsefleet.bench.timing import median_milliseconds
from sparsefleet.doctor.sample_network import sample_graph

_CLASSES, _BATCH, _RATE = 6, 32, 1e-3
_PRUNED_WIDTH = 16
_SHAPES = ((200, 3), (128, 9))  # the windows of WISDM and of UCI-HAR

Step = Callable[[], None]


class _Case(NamedTuple):
    model: str
    pruned: bool
    least_ratio: float


_CASES = (_Case("paper-cnn", False, 2.5), _Case("small-cnn", False, 2), _Case("paper-cnn", True, 4))


def step_rows(bursts: int) -> Iterator[Row]:
    return _beside_torch(bursts) if find_spec("torch") else _alone(bursts)


def _beside_torch(bursts: int) -> Iterator[Row]:
    from export.host.compiler import compile_module
    from export.host.models import build_module
    from sparsefleet.bench.torch_step import torch_step

    for case in _CASES:
        for window, channels in _SHAPES:
            module = build_module(case.model, window=window, channels=channels, classes=_CLASSES, seed=0)
            graph, weights = compile_module(module, window=window, channels=channels)
            steps = _our_step(graph, weights, case.pruned), torch_step(module, *_batch(graph), _RATE)
            ours, eager = median_milliseconds(steps, bursts, time.thread_time)
            yield Row(_title(case, graph), " ms", ours, eager, case.least_ratio)


def _alone(bursts: int) -> Iterator[Row]:
    graph = sample_graph()
    weights = np.random.default_rng(0).normal(0, 0.05, graph.layout.size).astype(np.float32)
    for case in _CASES:
        if case.model == "paper-cnn":
            (ours,) = median_milliseconds([_our_step(graph, weights, case.pruned)], bursts, time.thread_time)
            yield Row(_title(case, graph), " ms", ours)


def _title(case: _Case, graph: Graph) -> str:
    pruned = " with channels pruned" if case.pruned else ""
    return f"a training step: `{case.model}`{pruned}, {graph.window}×{graph.channels}"


def _batch(graph: Graph) -> tuple[Floats, Labels]:
    random = np.random.default_rng(0)
    windows = random.standard_normal((_BATCH, graph.window, graph.channels), np.float32)
    return windows, random.integers(graph.classes, size=_BATCH)


def _our_step(graph: Graph, weights: Floats, pruned: bool) -> Step:
    graph, weights = _channel_pruned(graph, weights) if pruned else (graph, weights.copy())
    engine, adam, random = OnnxEngine(graph), Adam(weights.size, _RATE), np.random.default_rng(0)
    windows, labels = _batch(graph)

    def step() -> None:
        _, gradient = engine.loss_and_grad(weights, windows, labels, random)
        adam.step(weights, gradient)

    return step


def _channel_pruned(graph: Graph, weights: Floats) -> tuple[Graph, Floats]:
    """Each hidden layer cut to the width that `ca-afp-channels` leaves of the paper CNN."""
    channels = find_channels(read_network(graph))
    keep = np.ones(channels.count, np.bool_)
    for tensor, _ in graph.layout.kernels():
        keep[channels.of_parameters[tensor.name][0][_PRUNED_WIDTH:]] = False
    slim, kept = slim_graph(graph, channels, keep)
    return slim, weights[kept]
