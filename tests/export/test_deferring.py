"""The scaler's arithmetic, put off or absorbed, against torch on scaled windows."""

import numpy as np
import onnx
import pytest
import torch

from export.board.runtime import Classifier
from export.host.models import build_module
from tests.export.exported import FLOAT_TOLERANCE, INT8_TOLERANCE, case_of
from tests.export.reference import Custom, with_head


def level(x):
    return x.mean(2, keepdim=True)


def eighth_power(x):
    for _ in range(3):
        x = x * x
    return (x + 1).log()


# Each gets the windows themselves.
FRONTS = {
    "nothing": lambda x: x,
    "statistics": lambda x: torch.cat([level(x), x.amax(2, keepdim=True), level(x * x).sqrt()], 1),
    "joined with true values": lambda x: torch.cat([x.tanh(), x + 2, (x * x + 1).log()], 1),
    "joined along time": lambda x: torch.cat([x, level(x)], 2),
    "unlike factors": lambda x: x * x - x,
    "one channel against all": lambda x: x[:, :1].tanh() * x / (x.sum(1, keepdim=True).abs() + 1),
    "like factors of unlike width": lambda x: x[:, :1].tanh() - x / (x * x + 1).sqrt(),
    "numbers first": lambda x: 1 - x + 2 / (1 + x * x),
    "a high power": eighth_power,
}


def assert_exports_agree(case, int8=False):
    for format in ("onnx", "tflite"):
        found = Classifier.from_bytes(case.file(format, int8)).predict(case.windows)
        tolerance = INT8_TOLERANCE if int8 else FLOAT_TOLERANCE
        np.testing.assert_allclose(found, case.expected, rtol=0, atol=tolerance, err_msg=format)


def small_case(**sensor):
    return case_of(build_module("small-cnn", window=12, channels=3, classes=3, seed=0, width=8), **sensor)


@pytest.mark.parametrize("name", FRONTS)
def test_layers_that_read_the_windows(name):
    module = with_head([Custom(lambda _, x: FRONTS[name](x))], 12, 3)
    assert_exports_agree(case_of(module, level=1, unit=1e6))


@pytest.mark.parametrize(("level", "unit"), [(1, 1), (1, 1e-25), (1, 1e18), (30_000, 1)])
def test_the_default_network_in_any_units(level, unit):
    assert_exports_agree(small_case(level=level, unit=unit))


def test_the_default_network_needs_no_node_for_its_scaler():
    case = small_case(level=1)
    assert_exports_agree(case, int8=True)
    graph = onnx.load_from_string(case.file("onnx")).graph
    stored = {tensor.name for tensor in graph.initializer}
    arithmetic = [node for node in graph.node if node.op_type in ("Add", "Sub", "Mul", "Div")]
    assert len([node for node in arithmetic if not stored.isdisjoint(node.input)]) == 1  # the variance floor
