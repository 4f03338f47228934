"""The paper CNN and its local training in eager torch, as a Flower user would write them."""

from functools import cache

import numpy as np
import torch
from torch import nn

Windows = tuple[torch.Tensor, torch.Tensor]


@cache
def windows(folder: str, partition: int, part: str) -> Windows:
    with np.load(f"{folder}/{partition}.npz") as arrays:
        x = torch.from_numpy(arrays[f"{part}_x"]).transpose(1, 2).contiguous()
        return x, torch.from_numpy(arrays[f"{part}_y"])


def paper_cnn(channels: int, window: int, classes: int) -> nn.Module:
    def block(inputs: int) -> list[nn.Module]:
        return [nn.Conv1d(inputs, 64, 5, padding="same"), nn.ReLU(), nn.MaxPool1d(2), nn.Dropout(0.3)]

    head = [nn.Linear(64 * (window // 4), 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, classes)]
    return nn.Sequential(*block(channels), *block(64), nn.Flatten(), *head)


def train(net: nn.Module, data: Windows, epochs: int, batch: int, rate: float) -> None:
    """Batches are cut straight from the tensors, which is quicker than a DataLoader."""
    x, y = data
    optimiser = torch.optim.Adam(net.parameters(), rate)
    net.train()
    for _ in range(epochs):
        for chosen in torch.split(torch.randperm(len(y)), batch):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x[chosen]), y[chosen]).backward()  # type: ignore[no-untyped-call]
            optimiser.step()


@torch.no_grad()
def accuracy(net: nn.Module, data: Windows) -> float:
    x, y = data
    return 100 * float((net.eval()(x).argmax(1) == y).float().mean())
