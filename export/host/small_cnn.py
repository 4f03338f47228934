"""The default network: small enough for a metered link, and the same for every task."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional as F

_SHORTEST_SIGNAL = 8  # three strides of 2 leave nothing to pool in a shorter window
_KERNEL = 5
# In units of the scaled windows: above a dead channel's noise, below the sway of someone who stands still.
_VARIANCE_FLOOR = 1e-4


class SmallCnn(nn.Module):
    """Convolutions see only each channel's shape. Its level and spread go straight to the classifier.

    Level and spread differ most between people and mountings, so the shared kernels are kept free of them.
    """

    def __init__(self, channels: int, classes: int, width: int) -> None:
        super().__init__()
        first, last = width - width // 4, width + width // 4
        self.conv1, self.conv2, self.conv3 = (
            nn.Conv1d(inputs, outputs, _KERNEL, stride=2, padding=_KERNEL // 2)
            for inputs, outputs in ((channels, first), (first, width), (width, last))
        )
        self.head = nn.Linear(2 * last + 2 * channels, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        level = x.mean(2, keepdim=True)
        x = x - level
        spread = ((x * x).mean(2, keepdim=True) + _VARIANCE_FLOOR).sqrt()
        x = F.relu(self.conv3(F.relu(self.conv2(F.relu(self.conv1(x / spread))))))
        features = [x.mean(2, keepdim=True), x.amax(2, keepdim=True), level, spread.log()]
        logits: torch.Tensor = self.head(torch.cat(features, 1).flatten(1))
        return logits


def small_cnn(window: int, channels: int, classes: int, width: int = 32) -> nn.Module:
    """Feature records and very short windows have no shape to find, and get one hidden layer instead."""
    if window >= _SHORTEST_SIGNAL:
        return SmallCnn(channels, classes, width)
    return nn.Sequential(
        OrderedDict(
            flatten=nn.Flatten(),
            dense=nn.Linear(window * channels, 2 * width),
            relu=nn.ReLU(),
            head=nn.Linear(2 * width, classes),
        )
    )
