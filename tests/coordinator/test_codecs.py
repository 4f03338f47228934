"""Whole runs under the lossy codecs."""

import msgspec
import numpy as np
import pytest

import sparsefleet
from coordinator.courier import Courier
from coordinator.stock import Stock
from coordinator.store import Store, open_store
from edge_client.shelf import Shelf
from edge_client.state import StateFolder
from tests.faults.test_awkward_moments import interrupt
from tests.support.runs import entries_of, small_run, state_of
from wire.codec import Coding
from wire.errors import ProtocolError
from wire.messages import Work
from wire.tasks import Evaluate


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codecs")
    settings = {"learning_rate": 0.01, "fine_tune_epochs": 0}
    return {
        codec: (folder / codec, small_run(folder / codec, "ca-afp-cov", settings=settings | {"codec": codec}))
        for codec in ("float32", "float16", "delta")
    }


@pytest.mark.parametrize(("codec", "most"), [("float16", 0.6), ("delta", 0.25)])
def test_every_kind_of_tensor_shrinks_and_the_values_still_match_the_formula(runs, codec, most):
    (folder, report), exact = runs[codec], runs["float32"][1]
    assert not sparsefleet.audit(folder).problems
    for item in ("weight_values", "endpoint_gradients", "candidates", "gradient_probes", "final_download"):
        assert 0 < report.bytes.items[item] <= most * exact.bytes.items[item]
    assert all(term.covered + term.skipped == term.formula for term in report.bytes.terms.values())
    assert report.accuracy.mean > exact.accuracy.mean - 5


def test_devices_end_with_the_very_model_that_the_run_stores(runs):
    folder, report = runs["delta"]
    state = state_of(folder)
    for device in report.devices:
        kept = StateFolder(folder / "devices" / device).trained_in(report.run).model
        assert np.array_equal(kept.weights, state.models[state.cluster(device)].weights)


def test_a_resumed_run_ends_with_the_same_model(tmp_path, monkeypatch):
    settings = {"codec": "delta", "learning_rate": 0.01, "final_rate": 0.1}
    whole = small_run(tmp_path / "whole", settings=settings)
    interrupt(monkeypatch, Store, "commit_round", lambda store, number, *_: number == 8)
    with pytest.raises(KeyboardInterrupt):
        small_run(tmp_path / "cut", settings=settings)
    assert small_run(tmp_path / "cut", settings=settings, resume=True).model_sha256 == whole.model_sha256
    assert not sparsefleet.audit(tmp_path / "cut").problems
    with open_store(tmp_path / "cut") as store:
        assert store.longest_seconds().keys() == whole.devices.keys()


def test_what_rounding_leaves_out_of_a_model_is_sent_later(tmp_path):
    """Each update is far below the step, so without error feedback the devices would never see one."""
    settings = {"codec": "delta", "step_down": 8, "rounds": 40, "cohort": 0, "fine_tune_epochs": 0}
    report = small_run(tmp_path, "fedavg", devices=2, settings=settings | {"learning_rate": 0.003})
    losses = [one.notes["clusters"][0]["loss"] for one in report.rounds]
    assert losses[-1] < 0.3 * losses[0]


def test_training_reports_vitals_as_a_small_item_of_their_own(runs):
    folder, report = runs["delta"]
    vitals = [entry.vitals for entry in entries_of(folder) if entry.task == "Train"]
    assert all(0 <= one.correct <= one.tested > 0 and one.memory_mb > 20 for one in vitals)
    assert 9 * len(vitals) < report.bytes.items["monitoring"] < 9 * len(vitals) + 48 * len(report.devices)


def test_rivals_share_a_grid_and_a_device_checks_what_it_assembles(runs):
    codec, model = Coding("delta").codec(), state_of(runs["delta"][0]).models[0]
    nudged = model.with_weights(model.weights * np.float32(1.001))
    courier, stock, shelf = Courier(codec), Stock([]), Shelf()
    coarse, fine = courier.rounded([nudged.with_pace(model.pace * 64), nudged])
    assert coarse.sha256 == fine.sha256

    def work(wanted, supplier):
        return Work(
            1, 0, 0, Evaluate(), [wanted.digests.model], stock.supply([wanted], False, supplier), False
        )

    shelf.take(work(model, courier), codec)
    difference = work(fine, courier)
    (delivery,) = difference.deliveries
    assert len(delivery.weights) < len(Courier(codec).weights(fine, None))
    mixed_up = msgspec.structs.replace(delivery, weights=courier.weights(model, None))
    with pytest.raises(ProtocolError, match="does not match its digest"):
        shelf.take(msgspec.structs.replace(difference, deliveries=[mixed_up]), codec)
    assert shelf.take(difference, codec)[0].sha256 == fine.sha256
