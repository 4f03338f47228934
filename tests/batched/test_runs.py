"""Whole runs whose devices train batched, against the same runs on the board's path."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

import sparsefleet
from coordinator.accelerator import using
from coordinator.batched.accelerator import TorchAccelerator
from coordinator.batched.calls import Trainings
from coordinator.store import Store
from coordinator.strategies.linkage import agglomerate
from learn import seeds
from learn.engine_learner import EngineLearner
from sparsefleet.accelerating import Placement, place, settled
from sparsefleet.errors import UsageError
from tests.coordinator.test_tally import result, tally
from tests.faults.test_awkward_moments import interrupt
from tests.support.runs import small_run, state_of

SHORT = {"rounds": 3, "fine_tune_epochs": 0}
# Plain steps in float32, since Adam and a codec's rounding turn the last digit into whole steps.
SMOOTH = SHORT | {"optimiser": "sgd", "learning_rate": 0.02, "codec": "float32"}


@pytest.fixture
def kind(device):
    return {"cpu": "torch-cpu", "cuda": "cuda"}[device]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("ca-afp", {"clusters": 2, "mask_interval": 1}),
        ("covfedavg-calibration", {"rounds": 1, "calibration_steps": 2}),
        *(slow(recipe, {}) for recipe in ("covfedavg", "safecal", "scaffold", "centralized", "clusterfl")),
        slow("default", {}),
        slow("ca-afp-channels", {}),
        slow("fedavg", {"secure_aggregation": True, "cohort": 0}),
    ],
)
def test_a_run_ends_with_the_boards_model(tmp_path, kind, recipe, settings, monkeypatch):
    boards = small_run(tmp_path / "cpu", recipe, settings=SMOOTH | settings, accelerator="cpu")
    monkeypatch.delattr(EngineLearner, "__init__")  # nothing may learn on the board's path now
    batched = small_run(tmp_path / kind, recipe, settings=SMOOTH | settings, accelerator=kind)
    assert batched.accuracy.mean == pytest.approx(boards.accuracy.mean, abs=1)
    assert batched.bytes.formula == boards.bytes.formula
    assert not sparsefleet.audit(tmp_path / kind).problems
    ours, theirs = state_of(tmp_path / kind), state_of(tmp_path / "cpu")
    assert ours.cluster_of == theirs.cluster_of
    for model, boards_model in zip(ours.models, theirs.models, strict=True):
        assert np.abs(model.weights - boards_model.weights).max() < 1e-3 * np.abs(model.weights).max()


@pytest.mark.long
def test_a_seed_fixes_the_result_across_links_workers_and_a_resume(tmp_path, kind, monkeypatch):
    def run(name, **options):
        settings = {"rounds": 4, "cohort": 5}
        report = small_run(tmp_path / name, "default", devices=8, settings=settings, **options)
        return report.model_sha256, report.accuracy

    expected = run("memory", accelerator=kind)
    assert expected[1].mean > 90
    for workers in (1, 3):
        assert run(str(workers), accelerator=kind, link="mqtt", workers=workers) == expected
    interrupt(monkeypatch, Store, "commit_round", lambda store, number, *_: number == 3)
    with pytest.raises(KeyboardInterrupt):
        run("resumed", accelerator=kind)
    assert run("resumed", resume=True) == expected


def test_a_rounds_devices_train_in_one_call(tmp_path, kind, monkeypatch):
    sizes, call = [], Trainings.__call__
    monkeypatch.setattr(Trainings, "__call__", lambda self, own: sizes.append(len(own)) or call(self, own))
    small_run(tmp_path, "fedavg", settings=SHORT, accelerator=kind)
    assert sizes == [3, 3, 3]


def test_sums_are_the_processors_to_the_last_bit(device, monkeypatch):
    vectors = seeds.generator(0).standard_normal((3, 1000)) * np.logspace(-14, 2, 1000)

    def means():
        total = tally([True] * 1000, by_records=True)
        for name, vector in zip("abc", vectors, strict=True):
            total.add(name, result(vector))
        return {name: mean.tobytes() for name, mean in total.answers().mean.items()}

    expected, accelerator = means(), TorchAccelerator(device, 1)
    monkeypatch.setattr("coordinator.tally._LARGE_SUM", 1000)
    monkeypatch.setattr(accelerator, "get", fetched := Mock(wraps=accelerator.get))
    with using(accelerator):
        assert means() == expected and fetched.call_count == 3


def test_clustering_finds_the_planted_groups(device):
    random = seeds.generator(0)
    vectors = np.tile(random.standard_normal((3, 50)), (20, 1)) + 0.3 * random.standard_normal((60, 50))
    with using(TorchAccelerator(device, 1)):
        assert agglomerate(list(vectors), 3) == [0, 1, 2] * 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accelerator": "cuda"}, "needs an NVIDIA GPU"),
        ({"accelerator": "gpu"}, "one of auto, cpu, cuda"),
    ],
)
def test_an_accelerator_that_is_not_there_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, options, message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match=message):
        small_run(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("has_gpu", "asked", "earlier", "expected"),
    [
        (True, None, None, "cpu"),
        (True, "auto", None, "cuda"),
        (False, "auto", None, "cpu"),
        (True, None, "cuda", "cuda"),
        (False, None, "cuda", "cpu"),
        (True, "cpu", "cuda", "cpu"),
    ],
)
def test_where_a_run_is_placed(monkeypatch, caplog, has_gpu, asked, earlier, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    store = Mock(**{"fact.return_value": earlier, "setup.return_value.recipe.cohort": 8})
    assert place(settled(asked), store, 30) == Placement(expected, 8)
    assert ("last digits" in caplog.text) == (earlier not in (None, expected))
