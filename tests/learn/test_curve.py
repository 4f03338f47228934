import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from export.host.compiler import compile_module
from export.host.models import build_module
from learn.curve import Curve
from learn.engine_learner import EngineLearner
from learn.mask import Mask
from learn.onnx_engine import OnnxEngine
from learn.regimen import Regimen

MODULE = build_module("mlp", window=1, channels=5, classes=3, seed=0)
GRAPH, START = compile_module(MODULE, window=1, channels=5)
ENGINE = OnnxEngine(GRAPH)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.02, 0.5, 100]))
def test_endpoint_and_control_gradients_match_autograd(seed, tolerance):
    random = np.random.default_rng(seed)
    records, labels = random.normal(size=(40, 1, 5)).astype(np.float32), random.integers(3, size=40)
    learner = EngineLearner(ENGINE, records, labels, Mask.dense(len(START)), penalty=1e-4)
    local, _ = learner.train(START, random, Regimen(20, 40, "sgd", 0.5))
    control, end = local + random.normal(0, 0.3, (2, len(START))).astype(np.float32)
    curve = Curve(local, control, learner.loss(local))
    ours = curve.gradients(learner, end, tolerance=tolerance, path_weight=1.5, stiffness=0.1)

    def loss(weights):
        named = {tensor.name: weights[span].view(tensor.shape) for tensor, span in GRAPH.layout.spans()}
        scores = torch.func.functional_call(MODULE, named, torch.from_numpy(records).double().transpose(1, 2))
        return torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels)) + 5e-5 * weights @ weights

    v, c, z = (torch.tensor(one, dtype=torch.float64, requires_grad=True) for one in (local, control, end))
    path = [(1 - s) ** 2 * v + 2 * s * (1 - s) * c + s**2 * z for s in (0.25, 0.5, 0.75, 1)]
    excess = sum((loss(point) - loss(v) - tolerance).relu() ** 2 for point in path)
    q = loss(z) + 1.5 / 4 * excess + 0.05 * (c - (v + z) / 2).square().sum()
    for got, expected in zip(ours, torch.autograd.grad(q, [z, c]), strict=True):
        assert np.linalg.norm(got - expected.numpy()) < 1e-4 * expected.norm().item()


class HalfLine:
    """Mean squared error of u·ReLU(x) + v·ReLU(−x) + b against 2|x| + 0.3, for one sign of x."""

    def __init__(self, sign):
        x = sign * np.linspace(0.1, 1, 40)
        self.features = np.stack([np.maximum(x, 0), np.maximum(-x, 0), np.ones(40)], axis=1)
        self.targets = 2 * np.abs(x) + 0.3

    def loss(self, weights):
        return np.mean((self.features @ weights - self.targets) ** 2)

    def gradient(self, weights):
        return 2 * self.features.T @ (self.features @ weights - self.targets) / 40


def test_exact_check_of_section_8_1():
    devices, local = [HalfLine(1), HalfLine(-1)], [np.zeros(3), np.zeros(3)]
    for _ in range(1800):
        local = [
            weights - 0.3 * device.gradient(weights) for device, weights in zip(devices, local, strict=True)
        ]

    def error(weights):
        return np.mean([device.loss(weights) for device in devices])

    end = np.mean(local, axis=0)
    assert end == pytest.approx([1, 1, 0.3])
    assert error(end) == pytest.approx(0.37346, abs=5e-6)

    curves = {
        device: Curve.straight(device, weights, end) for device, weights in zip(devices, local, strict=True)
    }
    candidates = [end]
    for _ in range(1100):
        steps = {d: curves[d].gradients(d, end, tolerance=0, path_weight=1, stiffness=0) for d in devices}
        curves = {device: curves[device].moved(0.3 * steps[device][1]) for device in devices}
        end = end - 0.3 * np.mean([for_end for for_end, _ in steps.values()], axis=0)
        candidates.append(end)
    assert min(map(error, candidates)) == pytest.approx(3.2e-9, abs=5e-11)
    assert error(np.mean([curve.centroid(end) for curve in curves.values()], axis=0)) == pytest.approx(
        0.124, abs=5e-4
    )
    worst = [max(curves[device].violations(device, end, 0, np.linspace(0, 1, 101))) for device in devices]
    assert np.mean(worst) == pytest.approx(0.00361, abs=5e-6)
