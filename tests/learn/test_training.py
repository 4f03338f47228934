import numpy as np
import pytest
import torch

from export.host.compiler import compile_module
from export.host.models import build_module
from learn.engine_learner import EngineLearner
from learn.errors import LearnError
from learn.mask import Mask
from learn.model import Model
from learn.onnx_engine import OnnxEngine
from learn.regimen import Regimen
from learn.scaler import Scaler, moments_of

RANDOM = np.random.default_rng(0)
WINDOWS, LABELS = RANDOM.normal(size=(75, 4, 2)).astype(np.float32), RANDOM.integers(3, size=75)


def mlp():
    module = build_module("mlp", window=4, channels=2, classes=3, seed=1)
    return module, *compile_module(module, window=4, channels=2)


def flat(module):
    return torch.cat([parameter.ravel() for parameter in module.parameters()])


def torch_loss(module, chosen):
    scores = module(torch.from_numpy(WINDOWS[chosen]).transpose(1, 2))
    return torch.nn.functional.cross_entropy(scores, torch.from_numpy(LABELS[chosen]))


@pytest.mark.parametrize(("name", "reference"), [("adam", torch.optim.Adam), ("sgd", torch.optim.SGD)])
def test_training_matches_torch_with_penalty_proximal_term_and_a_short_last_batch(name, reference):
    module, graph, start = mlp()
    learner = EngineLearner(OnnxEngine(graph), WINDOWS, LABELS, Mask.dense(len(start)), penalty=0.01)
    ours, _ = learner.train(start, np.random.default_rng(5), Regimen(3, 32, name, 0.01, proximal=0.5))
    optimiser, random = reference(module.parameters(), lr=0.01), np.random.default_rng(5)
    for _ in range(3):
        for chosen in np.split(random.permutation(75), [32, 64]):
            optimiser.zero_grad()
            pull = (flat(module) - torch.from_numpy(start)).square().sum()
            (torch_loss(module, chosen) + 0.005 * flat(module).square().sum() + 0.25 * pull).backward()
            optimiser.step()
    np.testing.assert_allclose(ours, flat(module).detach(), atol=2e-6)
    assert np.abs(ours - start).max() > 1e-3
    assert learner.gradient_evaluations == 3 * 75


def test_whole_set_loss_and_gradient_match_torch():
    module, graph, weights = mlp()
    learner = EngineLearner(OnnxEngine(graph), WINDOWS, LABELS, Mask.dense(len(weights)), penalty=0.01)
    loss = torch_loss(module, slice(None)) + 0.005 * flat(module).square().sum()
    gradient = torch.cat([part.ravel() for part in torch.autograd.grad(loss, module.parameters())])
    assert learner.loss(weights) == pytest.approx(loss.item(), rel=1e-6)
    np.testing.assert_allclose(learner.gradient(weights), gradient, atol=1e-6)


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_mask_holds_at_every_step_but_not_in_a_probe(optimiser):
    _, graph, weights = mlp()
    model = Model(graph, weights, Mask(np.arange(len(weights)) % 3 == 0))
    engine, removed_seen = OnnxEngine(graph), []

    class Watched:
        def loss_and_grad(self, weights, *batch):
            removed_seen.append(np.abs(weights[~model.mask.keep]).max())
            return engine.loss_and_grad(weights, *batch)

    learner = EngineLearner(Watched(), WINDOWS, LABELS, model.mask, penalty=0.1)
    trained, _ = learner.train(model.weights, RANDOM, Regimen(2, 32, optimiser, 0.1))
    assert removed_seen == [0] * 6
    assert not trained[~model.mask.keep].any()
    assert learner.probe(trained, RANDOM, 32)[~model.mask.keep].any()


def test_divergence_is_an_error():
    _, graph, weights = mlp()
    learner = EngineLearner(OnnxEngine(graph), WINDOWS, LABELS, Mask.dense(len(weights)), penalty=1)
    with np.errstate(all="ignore"), pytest.raises(LearnError, match="diverged"):
        learner.train(weights, RANDOM, Regimen(9, 8, "sgd", 1e6))


def test_model_survives_storage_and_damage_is_noticed():
    _, graph, weights = mlp()
    model = Model(graph, weights, Mask(weights > 0), Scaler.from_moments(moments_of(WINDOWS)))
    stored = model.to_bytes()
    assert Model.from_bytes(stored).sha256 == model.sha256
    for damaged in (stored[:-1], stored.replace(weights.max().tobytes(), b"1234")):
        with pytest.raises(LearnError, match="damaged"):
            Model.from_bytes(damaged)


def test_each_part_changes_the_digest():
    _, graph, weights = mlp()
    model = Model(graph, weights)
    others = [
        model.with_weights(2 * weights),
        model.with_mask(Mask(weights != 0)),  # removes only zero biases
        model.with_scaler(Scaler.from_moments(moments_of(WINDOWS))),
    ]
    assert len({one.sha256 for one in [model, Model(graph, weights.copy()), *others]}) == 4


def test_scaler_standardises_and_leaves_a_constant_channel_alone():
    windows = np.stack([3 * WINDOWS[..., 0] + 100, np.full((75, 4), 9.81, np.float32)], axis=-1)
    scaled = Scaler.from_moments(moments_of(windows)).apply(windows)
    assert (scaled[..., 0].mean(), scaled[..., 0].std()) == pytest.approx((0, 1), abs=1e-4)
    assert not scaled[..., 1].any()


def test_per_device_scaler_falls_back_to_the_pooled_one_without_training_windows():
    pooled = Scaler.from_moments(np.array([[5.0, 5.0], [29.0, 29.0]]), per_device=True)
    assert pooled.for_device(WINDOWS) == Scaler.from_moments(moments_of(WINDOWS))
    assert pooled.for_device(WINDOWS[:0]).apply(np.float32([[[7, 1]]])).tolist() == [[[1, -2]]]
