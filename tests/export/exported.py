"""Modules with the probabilities that torch gives them, for the tests of exported files."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from export.board.calibration import activation_ranges
from export.board.files import export_model
from export.host.compiler import compile_module
from export.host.models import build_module
from learn.model import Model
from learn.scaler import Scaler, moments_of
from tests.export.reference import Custom, around, with_head
from tests.export.test_coverage import FUNCTIONS, LAYERS

FLOAT_TOLERANCE, INT8_TOLERANCE = 1e-4, 0.05


@dataclass(frozen=True)
class Case:
    model: Model
    windows: np.ndarray  # in the sensor's units
    expected: np.ndarray

    def file(self, format, int8=False, metadata=()):
        ranges = activation_ranges(self.model, self.windows) if int8 else None
        return export_model(self.model, dict(metadata), format=format, ranges=ranges)


def case_of(module, window=12, channels=3, level=1000, unit=1):
    noise = np.random.default_rng(0).standard_normal((9, window, channels))
    readings = noise * np.linspace(0.5, 20, channels) + np.linspace(level, -10, channels)
    windows = (readings * unit).astype(np.float32)
    scaler = Scaler.from_moments(moments_of(windows))
    logits = module.eval()(torch.from_numpy(scaler.apply(windows)).transpose(1, 2).contiguous())
    model = Model(*compile_module(module, window=window, channels=channels), scaler=scaler)
    return Case(model, windows, logits.softmax(1).detach().numpy())


def paper_case(window=16, channels=3, width=8):
    module = build_module("paper-cnn", window=window, channels=channels, classes=3, seed=0, width=width)
    return case_of(module, window, channels)


def _dead_channels():
    module = with_head([nn.Conv1d(3, 4, 3), nn.ReLU(), nn.Conv1d(4, 4, 3), nn.ReLU()], 12, 3)
    module[0].weight.data[:2] = 0
    module[0].bias.data[:2] = torch.tensor([0.0, 2.0])
    module[2].bias.data[:] = -100
    return module


def _computed_kernel(self, x):
    kernel = self.conv.weight
    return nn.functional.conv1d(x, kernel / kernel.square().sum((1, 2), keepdim=True).sqrt())


_SLIDING = {
    "strided": lambda: nn.Conv1d(4, 6, 4, stride=3, padding=3, bias=False),
    "dilated": lambda: nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2),
    "grouped": lambda: nn.Conv1d(4, 6, 3, padding=1, groups=2),
    "depthwise": lambda: nn.Conv1d(4, 8, 3, stride=2, padding=1, groups=4),
    "padded maximum": lambda: nn.MaxPool1d(3, 2, padding=1, ceil_mode=True),
    "dilated maximum": lambda: nn.MaxPool1d(3, 2, dilation=2),
    "zeros before a maximum": lambda: nn.Sequential(nn.ConstantPad1d(1, 0.0), nn.MaxPool1d(2)),
    "pool before ReLU": lambda: nn.Sequential(nn.MaxPool1d(2), nn.ReLU(), nn.Conv1d(4, 4, 3)),
    "padded average": lambda: nn.AvgPool1d(3, 2, padding=1, count_include_pad=False),
    "linear over time": lambda: nn.Linear(12, 5),
}

# Each builds a module for 12x3 windows.
MODULES = {
    **{name: lambda each=each: around(each) for name, each in FUNCTIONS.items()},
    **{str(each): lambda each=each: around(lambda m, x: m.layer(x * 6), layer=each) for each in LAYERS},
    **{name: lambda build=build: around(build()) for name, build in _SLIDING.items()},
    "computed kernel": lambda: around(_computed_kernel, conv=nn.Conv1d(4, 4, 3)),
    "bare matrix": lambda: around(lambda m, x: x @ m.mix, mix=nn.Parameter(torch.randn(12, 5) / 4)),
    "pools of no image": lambda: around(lambda x: x.tanh().amax(2).unsqueeze(2).mean(2)),
    "dead channels": _dead_channels,
    "mlp": lambda: build_module("mlp", window=12, channels=3, classes=3, seed=0),
    "ReLU last": lambda: with_head([], 12, 3).append(nn.ReLU()),
}


def without_kernels():
    return Custom(lambda self, x: x.mean(2) * self.gain, gain=nn.Parameter(torch.ones(3)))
