"""The peer of a training step: torch eager, on one thread."""

from collections.abc import Callable

import torch
from torch import nn

from learn.layout import Floats, Labels


def torch_step(module: nn.Module, windows: Floats, labels: Labels, rate: float) -> Callable[[], None]:
    torch.set_num_threads(1)
    # torch gets the batch in its own layout, outside the timing.
    inputs, targets = torch.from_numpy(windows).transpose(1, 2).contiguous(), torch.from_numpy(labels)
    optimiser = torch.optim.Adam(module.train().parameters(), rate)

    def step() -> None:
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(inputs), targets).backward()  # type: ignore[no-untyped-call]
        optimiser.step()

    return step
