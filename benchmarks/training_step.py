"""Times one training step on the board's path beside torch eager: `python benchmarks/training_step.py`.

Both sides take the same batch through the same network, with dropout on and an Adam update, on one thread.
They run in alternating short bursts, so that a busy machine slows both alike, and times are the thread's CPU
time. In the pruned rows our side has lost channels and torch's is still dense.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from inference import BURST, median_milliseconds
from torch import nn

from export.channels import find_channels
from export.host.compiler import compile_module
from export.host.models import build_module
from export.slimming import slim_graph
from export.template import read_network
from learn.graph import Graph
from learn.layout import Floats
from learn.onnx_engine import OnnxEngine
from learn.optimisers import Adam

CLASSES = 6
RATE = 1e-3
PRUNED_WIDTH = 16
PRUNED = ", pruned"

Step = Callable[[], None]


def channel_pruned(graph: Graph, weights: Floats) -> tuple[Graph, Floats]:
    """Each hidden layer cut to the width that `ca-afp-channels` leaves of the paper CNN."""
    channels = find_channels(read_network(graph))
    keep = np.ones(channels.count, np.bool_)
    for tensor, _ in graph.layout.kernels():
        keep[channels.of_parameters[tensor.name][0][PRUNED_WIDTH:]] = False
    slim, kept = slim_graph(graph, channels, keep)
    return slim, weights[kept]


def steps(
    module: nn.Module, window: int, channels: int, batch: int, pruned: bool
) -> tuple[Step, Step, Graph]:
    """Our step, torch's step, and our graph. Only our side is ever pruned."""
    generator = np.random.default_rng(0)
    windows = generator.standard_normal((batch, window, channels), dtype=np.float32)
    labels = generator.integers(CLASSES, size=batch)

    graph, weights = compile_module(module, window=window, channels=channels)
    if pruned:
        graph, weights = channel_pruned(graph, weights)
    engine = OnnxEngine(graph)
    adam = Adam(weights.size, RATE)

    def ours() -> None:
        _, gradient = engine.loss_and_grad(weights, windows, labels, generator)
        adam.step(weights, gradient)

    # torch gets the batch in its own layout, outside the timing.
    inputs, targets = torch.from_numpy(windows).transpose(1, 2).contiguous(), torch.from_numpy(labels)
    optimiser = torch.optim.Adam(module.parameters(), RATE)

    def eager() -> None:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(module(inputs), targets)
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()

    return ours, eager, graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bursts", type=int, default=15, help=f"bursts of {BURST} steps for each side")
    bursts = parser.parse_args().bursts
    torch.set_num_threads(1)
    torch.manual_seed(0)

    print("model              window  batch  parameters  graph bytes  ours ms  torch ms  ratio")
    for model, window, channels, batch in (
        ("paper-cnn", 200, 3, 32),
        ("paper-cnn", 128, 9, 32),
        ("paper-cnn" + PRUNED, 200, 3, 32),
        ("paper-cnn" + PRUNED, 128, 9, 32),
        ("small-cnn", 200, 3, 32),
        ("small-cnn", 128, 9, 32),
        ("small-cnn", 200, 3, 16),
        ("small-cnn", 128, 9, 16),
        ("mlp", 1, 128, 64),
    ):
        module = build_module(
            model.removesuffix(PRUNED), window=window, channels=channels, classes=CLASSES, seed=0
        )
        ours, eager, graph = steps(module, window, channels, batch, model.endswith(PRUNED))
        ours_ms, torch_ms = median_milliseconds((ours, eager), bursts, time.thread_time)
        print(
            f"{model:<18} {f'{window}x{channels}':>6} {batch:>6} {graph.layout.size:>11,} "
            f"{len(graph.blob):>12,} {ours_ms:>8.3f} {torch_ms:>9.3f} {torch_ms / ours_ms:>5.2f}x"
        )


if __name__ == "__main__":
    main()
