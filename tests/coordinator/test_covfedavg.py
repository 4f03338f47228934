import itertools

import numpy as np
import pytest

import sparsefleet
from edge_client.device import Device
from learn.engine_learner import EngineLearner
from learn.onnx_engine import OnnxEngine
from replay.sources import load_dataset
from replay.splits import split
from tests.support.runs import entries_of, small_run, state_of
from wire import tasks

MLP = {"width": 16, "rounds": 4, "cohort": 0, "fine_tune_epochs": 0}


def contests(report):
    return [cluster for one in report.rounds for cluster in one.notes["clusters"] if cluster["devices"]]


@pytest.mark.parametrize(
    ("recipe", "proposed", "vectors"),
    [
        ("fedavg-select", [], 3),
        ("covfedavg", ["endpoint 1", "endpoint 2", "endpoint 3"], 9),
        ("curve-centroid", ["centroid"], 11),
        ("direct-fine-tuning", ["step 5", "step 10", "step 15"], 33),
    ],
)
def test_least_loss_wins_and_the_extended_formula_holds(tmp_path, recipe, proposed, vectors):
    report = small_run(tmp_path, recipe, settings=MLP)
    rounds = contests(report)
    for contest in rounds:
        losses = contest["candidates"]
        assert list(losses) == ["previous", "anchor", *proposed]
        assert losses[contest["chosen"]] == min(losses.values()) <= min(losses["previous"], losses["anchor"])
    for before, after in itertools.pairwise(rounds):
        assert after["candidates"]["previous"] == before["candidates"][before["chosen"]]
    numbers = 2 + len(proposed) + (2 if recipe in ("covfedavg", "curve-centroid") else 0)
    size = state_of(tmp_path).models[0].mask.size
    assert report.bytes.formula_extended == 4 * 5 * (vectors * size * 4 + numbers * 8)
    assert report.bytes.formula == 4 * 5 * 2 * size * 4
    assert sparsefleet.audit(tmp_path).problems == []


def test_gradient_evaluations_are_counted(tmp_path):
    report = small_run(tmp_path, "direct-fine-tuning", settings=MLP | {"epochs": 2})
    assert report.gradient_evaluations == 4 * (2 + 15) * sum(
        one.train_records for one in report.devices.values()
    )


def test_previous_model_stays_when_training_makes_things_worse(tmp_path):
    report = small_run(tmp_path, "fedavg-select", settings=MLP | {"learning_rate": 300})
    assert {contest["chosen"] for contest in contests(report)} == {"previous"}


def pooled_loss(model, devices, report):
    """Worked out here, from the deployed model and the devices' pooled windows."""
    dataset = load_dataset("synthetic", devices=len(report.devices), seed=report.recipe.seed)
    parts = [split(one, dataset.task, "strict", 0).train for one in dataset.shards if one.name in devices]
    windows = np.concatenate([model.scaler.for_device(part.x).apply(part.x) for part in parts])
    labels = np.concatenate([part.y for part in parts])
    return EngineLearner(OnnxEngine(model.graph), windows, labels, model.mask, report.recipe.penalty).loss(
        model.weights
    )


@pytest.mark.parametrize("fails_at", [tasks.CurveStep, tasks.Losses])
def test_device_that_drops_out_midway_scores_no_candidate(tmp_path, monkeypatch, fails_at):
    answer = Device.answer

    def flaky(self, session, exchange, request):
        if self.name == "s02" and isinstance(getattr(request, "task", None), fails_at):
            return self.refuse("out of order")
        return answer(self, session, exchange, request)

    monkeypatch.setattr(Device, "answer", flaky)
    report = small_run(tmp_path, "covfedavg", settings=MLP)
    last = contests(report)[-1]
    assert len(last["devices"]) == 5
    expected = pooled_loss(state_of(tmp_path).models[0], {"s01", "s03", "s04", "s05"}, report)
    assert last["candidates"][last["chosen"]] == pytest.approx(expected, rel=1e-6)
    assert sparsefleet.audit(tmp_path).problems == []


def test_ca_afp_cov_scores_masked_candidates_and_sends_sparse_gradients(tmp_path):
    # The last round changes the mask. With no learning, the previous model wins in its newly masked form.
    settings = {"cohort": 0, "rounds": 4, "mask_interval": 5, "warm_up_share": 0.5, "cluster_share": 0.25}
    report = small_run(tmp_path, "ca-afp-cov", settings=settings | {"learning_rate": 0, "curve_rate": 0})
    state = state_of(tmp_path)
    for model, contest in zip(state.models, report.rounds[-1].notes["clusters"], strict=True):
        assert "layers" in contest
        assert contest["candidates"]["previous"] == pytest.approx(
            pooled_loss(model, contest["devices"], report)
        )
    steps = [entry for entry in entries_of(tmp_path) if entry.task == "CurveStep" and entry.round == 4]
    assert {entry.up.items["endpoint_gradients"] for entry in steps} == {4 * state.models[0].mask.active}
    assert sparsefleet.audit(tmp_path).problems == []


def test_ca_afp_cov_never_chooses_worse_than_previous_or_anchor(tmp_path):
    report = small_run(tmp_path, "ca-afp-cov")
    assert len(contests(report)) >= 10
    for contest in contests(report):
        losses = contest["candidates"]
        assert losses[contest["chosen"]] <= min(losses["previous"], losses["anchor"])
    assert report.sparsity >= 0.7
    assert sparsefleet.audit(tmp_path).problems == []


@pytest.mark.parametrize(
    ("data", "task", "tested"), [("uci-har.zip", None, 9), ("gas-drift.zip", "gas-future", 2)]
)
def test_tasks_that_test_only_subjects_who_never_train(tmp_path, real_data, data, task, tested):
    options = {"task": task, "link": "memory", "settings": {"rounds": 3}}
    report = sparsefleet.simulate(real_data(data), tmp_path, recipe="covfedavg", **options)
    assert (report.scored_on, report.accuracy.devices) == ("held-out subjects", tested)
    assert report.accuracy == report.accuracy_held_out
    assert report.accuracy.macro_balanced > 50


@pytest.mark.parametrize("recipe", ["covfedavg", "curve-centroid", "direct-fine-tuning"])
def test_diverging_fit_loses_the_contest_and_the_run_goes_on(tmp_path, recipe):
    report = small_run(tmp_path, recipe, settings=MLP | {"curve_rate": 1e4})
    assert all(contest["diverged"] for contest in contests(report))
    assert report.accuracy.mean > 30
