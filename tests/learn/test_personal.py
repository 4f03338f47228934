import numpy as np
import pytest

from export.host.compiler import compile_module
from export.host.models import build_module
from learn import augmentation
from learn.engine_learner import EngineLearner
from learn.mask import Mask
from learn.model import Model
from learn.onnx_engine import OnnxEngine
from learn.personal import personal_regimen
from learn.regimen import Regimen


def generator(seed=0):
    return np.random.default_rng(seed)


def augmented(windows, random, share):
    return augmentation.augmented(windows, augmentation.draw_changes(windows.shape, random, share))


def records(labels, shift=0.0):
    """Synthetic: class c raises feature c."""
    features = 2 * np.eye(3)[labels] + generator().normal(shift, 0.3, (len(labels), 3))
    return features[:, None].astype(np.float32), np.asarray(labels)


class Recording:
    """An engine with a constant gradient, which notes what it is given."""

    def __init__(self):
        self.weights, self.windows, self.labels, self.sizes = [], [], [], []

    def loss_and_grad(self, weights, windows, labels, dropout):
        self.weights.append(weights.item())
        self.windows.extend(windows)
        self.labels.extend(labels)
        self.sizes.append(len(labels))
        return 0.0, np.ones(1, np.float32)


def recorded(labels, **settings):
    engine, windows = Recording(), np.ones((len(labels), 4, 1), np.float32)
    EngineLearner(engine, windows, np.array(labels), Mask.dense(1)).train(
        np.zeros(1, np.float32), generator(), Regimen(2, 100, "sgd", 1, **settings)
    )
    return engine


@pytest.mark.parametrize(("balance", "share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_balance_evens_out_the_classes(balance, share):
    drawn = recorded([0] * 900 + [2] * 100, balance=balance).labels
    assert len(drawn) == 2000
    assert drawn.count(2) / 2000 == pytest.approx(share, abs=0.03)


def test_a_balanced_epoch_has_no_small_last_batch():
    assert recorded([0] * 101, balance=1).sizes == [51, 50] * 2


def test_annealing_follows_one_cosine_over_all_epochs():
    steps = -np.diff(recorded([0] * 200, anneal=True).weights)
    np.testing.assert_allclose(steps, [1, 0.8536, 0.5], atol=1e-4)


def test_training_augments_the_asked_share():
    windows = np.array(recorded([0] * 500, augment=0.75).windows)
    assert (windows != 1).any(axis=(1, 2)).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("shape", [(1, 2, 1), (5, 3, 7), (8, 64, 3)])
@pytest.mark.parametrize("share", [1e-9, 1])
def test_augmentation_is_seeded_and_leaves_its_input_alone(shape, share):
    windows = generator().standard_normal(shape, np.float32)
    before = windows.copy()
    first, again = (augmented(windows, generator(1), share) for _ in range(2))
    assert (first.shape, first.dtype) == (shape, np.float32)
    assert np.array_equal(first, again) and np.array_equal(windows, before)
    assert np.array_equal(first, windows) == (share < 1)


def test_augmentation_keeps_each_window_near_its_own_level_and_pitch():
    levels = np.arange(200)[:, None, None] * np.array([10, -10])
    windows = (levels + np.sin(np.arange(128) * 2 * np.pi * 10 / 128)[:, None]).astype(np.float32)
    changed = augmented(windows, generator(), 1)
    assert (changed.mean(axis=1, keepdims=True) - levels).std() == pytest.approx(0.2, abs=0.03)
    pitches = np.abs(np.fft.rfft(changed[..., 0]))[:, 1:].argmax(axis=1) + 1
    assert {9, 10, 11} <= set(pitches) <= set(range(8, 13))


def test_feature_records_are_not_augmented():
    features, _ = records([0, 1, 2])
    assert np.array_equal(augmented(features, generator(), 1), features)


def shared(module):
    graph, start = compile_module(module, window=1, channels=3)
    engine, mask = OnnxEngine(graph), Mask(np.arange(len(start)) % 5 != 1)
    weights, _ = EngineLearner(engine, *records([0, 1, 2] * 10), mask).train(
        mask.apply(start), generator(), Regimen(20, 30, "adam", 0.02)
    )
    return engine, Model(graph, weights, mask)


def test_a_few_windows_adapt_the_model_under_its_mask_and_an_unseen_class_survives():
    engine, model = shared(build_module("small-cnn", window=1, channels=3, classes=3, seed=0))
    windows, labels = records([1, 0] * 5)

    def personalised(labels, rate):
        learner = EngineLearner(engine, windows, labels, model.mask)
        regimen = personal_regimen(len(labels), epochs=1, rate=rate, augment=0.75)
        return learner.train(model.weights, generator(), regimen)[0]

    weights = personalised(1 - labels, 0.02)
    assert np.array_equal(engine.logits(weights, windows).argmax(axis=1), 1 - labels)
    assert not weights[~model.mask.keep].any()

    weights = personalised(labels, 3e-3)
    assert (engine.logits(weights, records([2] * 20)[0]).argmax(axis=1) == 2).mean() > 0.8
