import numpy as np
import pytest

import sparsefleet
from coordinator.store import Store
from coordinator.strategies.clusterfl import spectral_groups
from edge_client.device import Device
from export.errors import ModelError
from learn.model import Model
from sparsefleet.errors import UsageError
from tests.faults.test_awkward_moments import interrupt
from tests.support.by_hand import ByHand
from tests.support.runs import entries_of, small_run, state_of
from wire import tasks


@pytest.mark.parametrize("codec", [pytest.param("float32", marks=pytest.mark.long), "delta"])
@pytest.mark.parametrize("recipe", ["clusterfl", "fedsnip", "efficientfl"])
def test_resumed_run_reconciles_and_gives_the_same_model(tmp_path, monkeypatch, recipe, codec):
    settings = {"rounds": 3, "cluster_interval": 1, "codec": codec}
    whole = small_run(tmp_path / "whole", recipe, devices=4, settings=settings)
    interrupt(monkeypatch, Store, "commit_round", lambda store, number, *_: number == 3)
    with pytest.raises(KeyboardInterrupt):
        small_run(tmp_path / "run", recipe, devices=4, settings=settings)
    resumed = small_run(tmp_path / "run", recipe, devices=4, settings=settings, resume=True)
    assert resumed.model_sha256 == whole.model_sha256
    assert sparsefleet.audit(tmp_path / "run").problems == []


def test_fedchar_clusters_after_a_fifth_of_the_rounds_and_stays_dense(tmp_path):
    report = small_run(tmp_path, "fedchar", devices=6, settings={"rounds": 5})
    assert [one.notes["phase"] for one in report.rounds] == ["warm-up"] + ["clusters"] * 4
    assert (len(state_of(tmp_path).models), report.sparsity) == (3, 0)


def test_fedsnip_keeps_the_most_salient_weights_of_all_layers_to_the_end(tmp_path):
    report = small_run(tmp_path, "fedsnip", devices=3, settings={"rounds": 2, "batch": 1000})
    hand = ByHand(report, tmp_path)
    weights, keep = hand.first.weights, hand.state.models[0].mask.keep
    saliency = sum(np.abs(hand.learner(*own).gradient(weights) * weights) for own in hand.windows.values())
    kernels = np.concatenate([np.arange(len(keep))[span] for _, span in hand.first.graph.layout.kernels()])
    assert saliency[kernels][keep[kernels]].min() >= saliency[~keep].max() * (1 - 1e-4)
    assert np.delete(keep, kernels).all()
    assert report.sparsity == pytest.approx(0.7, abs=1e-3)
    assert report.bytes.formula == 2 * 3 * 2 * keep.sum() * 4


def test_efficientfl_trains_the_strongest_filters_and_writes_them_back(tmp_path):
    reports = [
        small_run(tmp_path / str(rounds), "efficientfl", devices=3, settings={"rounds": rounds, "width": 10})
        for rounds in (1, 2)
    ]
    hand, after = ByHand(reports[0], tmp_path / "1"), state_of(tmp_path / "2")
    small, positions = hand.state.models[0], hand.state.arrays["positions"]
    assert [t.shape for t, _ in small.graph.layout.kernels()] == [(3, 3, 5), (3, 3, 5), (32, 48), (6, 32)]
    norms = np.abs(hand.first.weights[:150]).reshape(10, -1).sum(axis=1)
    assert set(positions[:45] // 15) == set(np.argsort(norms)[-3:])
    expected = hand.first.weights.copy()
    expected[positions] = small.weights
    np.testing.assert_array_equal(Model.from_bytes(after.arrays["full"].tobytes()).weights, expected)
    assert reports[1].bytes.formula == 2 * 3 * 2 * small.mask.size * 4
    assert reports[1].sparsity == pytest.approx(1 - small.kernel_size / hand.first.kernel_size)


def test_efficientfl_refuses_a_model_without_convolutions_before_any_work(tmp_path):
    with pytest.raises(ModelError, match="filters of convolutions"):
        small_run(tmp_path, "efficientfl", settings={"model": "mlp"})
    assert {entry.task for entry in entries_of(tmp_path)} == {"Welcome"}


def test_efficientfl_refuses_momentum_which_would_move_one_filter_as_another_did(tmp_path):
    with pytest.raises(UsageError, match="server_momentum"):
        small_run(tmp_path, "efficientfl", settings={"server_momentum": 0.5})


def test_clusterfl_keeps_the_model_of_a_device_that_does_not_answer(tmp_path, monkeypatch):
    answer, fails_at = Device.answer, {"s01": tasks.Correct, "s02": tasks.Train}

    def failing(self, session, exchange, request):
        fails = isinstance(getattr(request, "task", None), fails_at.get(self.name, ()))
        return self.refuse("away") if fails else answer(self, session, exchange, request)

    monkeypatch.setattr(Device, "answer", failing)
    report = small_run(tmp_path, "clusterfl", devices=4, settings={"rounds": 1, "cohort": 0})
    hand = ByHand(report, tmp_path)
    models = [hand.state.models[hand.state.cluster(device)] for device in hand.shares]
    assert [np.array_equal(one.weights, hand.first.weights) for one in models] == [True, True, False, False]
    assert sparsefleet.audit(tmp_path).problems == []


def test_clusterfl_minimises_the_admm_objective_as_published(tmp_path):
    rho, beta = 0.5, 0.05  # large, so that a wrong term shows
    settings = {"model": "mlp", "optimiser": "sgd", "learning_rate": 0.05, "rounds": 4, "clusters": 2}
    settings |= {"cluster_interval": 2, "admm_rho": rho, "admm_beta": beta}
    report = small_run(tmp_path, "clusterfl", devices=4, settings=settings)
    hand = ByHand(report, tmp_path)
    w, names = np.tile(np.float64(hand.first.weights), (4, 1)), list(hand.shares)
    u, members = np.zeros((2, w.shape[1])), np.eye(2)[[0, 0, 0, 0]]
    for one in report.rounds:
        members = np.eye(2)[spectral_groups(w, 2)] if one.number == 3 else members
        f = members / np.sqrt(np.maximum(members.sum(axis=0), 1))
        pooled = f.T @ w
        omega = (rho * pooled + u) / (rho - 2 * beta)
        u = u + rho * (pooled - omega)
        for device in (device for notes in one.notes["clusters"] for device in notes["devices"]):
            i = names.index(device)
            weight = rho / 2 * f[i] @ f[i]
            z = f[i] @ (rho * omega - u - rho * (pooled - np.outer(f[i], w[i])))
            w[i] = hand.sgd(device, w[i], one.number, 1, lambda v, a=weight, z=z: 2 * a * v - z)[0]
    assert members.sum(axis=0).all()
    for name, row in [*zip(names, w, strict=True), ("a held-out subject", w.mean(axis=0))]:
        np.testing.assert_allclose(hand.state.models[hand.state.cluster(name)].weights, row, atol=1e-5)


def test_spectral_clustering_finds_planted_groups():
    random = np.random.default_rng(0)
    groups = np.array([0, 1, 0, 2, 2, 1, 0, 0, 2])
    rows = 5 + random.standard_normal((3, 200))[groups] + 0.2 * random.standard_normal((9, 200))
    assert spectral_groups(rows, 3).tolist() == groups.tolist()
