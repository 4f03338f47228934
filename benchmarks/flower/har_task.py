"""The paper CNN and its local training in torch, as a Flower user would write them."""

from functools import cache

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


@cache
def windows(folder: str, partition: int) -> TensorDataset:
    with np.load(f"{folder}/{partition}.npz") as arrays:
        x = torch.from_numpy(arrays["x"]).transpose(1, 2).contiguous()
        return TensorDataset(x, torch.from_numpy(arrays["y"]))


def paper_cnn(channels: int, window: int, classes: int) -> nn.Module:
    def block(inputs: int) -> list[nn.Module]:
        return [nn.Conv1d(inputs, 64, 5, padding="same"), nn.ReLU(), nn.MaxPool1d(2), nn.Dropout(0.3)]

    head = [nn.Linear(64 * (window // 4), 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, classes)]
    return nn.Sequential(*block(channels), *block(64), nn.Flatten(), *head)


def get_weights(net: nn.Module) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in net.state_dict().values()]


def set_weights(net: nn.Module, weights: list[np.ndarray]) -> None:
    net.load_state_dict(dict(zip(net.state_dict(), map(torch.tensor, weights), strict=True)))


def train(net: nn.Module, data: TensorDataset, epochs: int) -> None:
    optimiser = torch.optim.Adam(net.parameters(), 1e-3)
    net.train()
    for _ in range(epochs):
        for x, y in DataLoader(data, 32, shuffle=True):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x), y).backward()
            optimiser.step()


@torch.no_grad()
def loss(net: nn.Module, data: TensorDataset) -> float:
    x, y = data.tensors
    return float(nn.functional.cross_entropy(net.eval()(x), y))
