"""The CovFedAvg paper's safeguards, calibration candidates and adapters."""

import numpy as np
import pytest

import sparsefleet
from coordinator.errors import RunError
from learn.scaler import Scaler, moments_of
from replay.sources import load_dataset
from replay.splits import set_aside, split
from sparsefleet.errors import UsageError
from sparsefleet.recipes import load_recipe
from sparsefleet.run_data import pools_beside_boards, prepared
from tests.support.by_hand import ByHand
from tests.support.field import Field
from tests.support.runs import small_run, state_of

ONE_ROUND = {"rounds": 1, "cohort": 0, "fine_tune_epochs": 0}


def first_round(folder, recipe, **settings):
    """The notes, the worked example, each device's weights, their mean, and the coordinator's learner."""
    report = small_run(folder, recipe, devices=3, settings=ONE_ROUND | settings)
    assert sparsefleet.audit(folder).problems == []
    hand = ByHand(report, folder)
    trained = {device: hand.sgd(device, hand.first.weights, 1)[0] for device in hand.shares}
    pools = [set_aside(shard, report.task, "strict", report.recipe.seed)[0] for shard in hand.dataset.shards]
    x, y = np.concatenate([pool.x for pool in pools]), np.concatenate([pool.y for pool in pools])
    return report, hand, trained, hand.mean(trained.get), hand.learner(hand.scaler.apply(x), y)


def test_safeguard_halves_its_step_until_it_descends_and_the_formula_counts_each_try(tmp_path):
    report, hand, *_ = first_round(tmp_path, "safeavg", curve_rate=50, learning_rate=300)
    start = hand.first.weights
    gradient, halvings = hand.gradient(start), 0
    while (
        hand.loss(start - (rate := 50 / 2**halvings) * gradient)
        > hand.loss(start) - rate / 2 * gradient @ gradient
    ):
        halvings += 1
    notes = report.rounds[0].notes["clusters"][0]
    assert (notes["halvings"], notes["chosen"]) == (halvings, "safeguard") and halvings > 1
    np.testing.assert_allclose(hand.state.models[0].weights, start - rate * gradient, atol=1e-5)
    # The weights both ways, the gradient, each try and the anchor; two losses for each try and the choice.
    vectors, losses = 2 + 1 + (halvings + 1) + 1, 2 * (halvings + 2)
    assert report.bytes.formula_extended == 3 * (vectors * len(start) * 4 + losses * 8)


def test_calibration_centroid_follows_the_papers_path_and_gradient(tmp_path):
    _, hand, trained, anchor, own = first_round(tmp_path, "calibration-centroid", calibration_steps=2)

    def centroid(device):
        end = trained[device]
        bend = middle = (anchor + end) / 2
        for _ in range(2):
            path = {0.5: (anchor + bend) / 2, 1: bend, -0.5: (bend + end) / 2}  # u = ¼, ½ and ¾
            mean = sum(abs(slope) * own.gradient(np.float32(point)) for slope, point in path.items()) / 3
            bend = bend - 0.4 * hand.shares[device] * (mean + 0.001 * (bend - middle))
        return (anchor + end) / 4 + bend / 2

    assert np.abs(hand.mean(centroid) - anchor).max() > 1e-3
    np.testing.assert_allclose(hand.state.models[0].weights, hand.mean(centroid), atol=1e-5)


def test_safecal_takes_three_steps_for_each_device(tmp_path):
    report, hand, _, weights, own = first_round(tmp_path, "safecal")
    for _ in range(9):
        weights = weights - 0.04 * own.gradient(np.float32(weights))
    losses = report.rounds[0].notes["clusters"][0]["candidates"]
    assert list(losses) == ["safeguard", "anchor", "calibration descent"]
    assert losses["calibration descent"] == pytest.approx(hand.loss(weights), rel=1e-5)


@pytest.mark.parametrize(("rate", "validated"), [(0.1, True), (1000, False)])
def test_guard_keeps_the_anchor_when_the_centroid_is_worse(tmp_path, rate, validated):
    report, hand, _, anchor, _ = first_round(tmp_path, "calibration-guarded", calibration_rate=rate)
    assert report.rounds[0].notes["clusters"][0]["validated"] == validated
    assert np.allclose(hand.state.models[0].weights, anchor, atol=1e-5) != validated


@pytest.mark.parametrize("validation", [False, True])
@pytest.mark.parametrize("given", [None, "synthetic"])
def test_coordinators_records_share_no_sample_with_the_scored_windows(validation, given):
    plain = load_dataset("synthetic", devices=3, hold_out=1, seed=11)  # the given data holds nobody out
    settings = {"validation": validation, "calibration_data": given}
    dataset = prepared(plain, load_recipe("calibration-guarded", plain.task, settings))
    held = {tuple(sample) for pool in dataset.pools for sample in pool.x.reshape(-1, 3).tolist()}
    assert all(0 < pool.calibrates.sum() < len(pool.y) for pool in dataset.pools)
    for shard in plain.shards:
        scored, test = (
            split(shard, dataset.task, "strict", 11, validation).test,
            split(shard, plain.task, "strict", 11).test,
        )
        assert held.isdisjoint(map(tuple, np.concatenate([scored.x, test.x]).reshape(-1, 3).tolist()))
        assert validation or np.array_equal(scored.x, test.x)


@pytest.mark.long
def test_coordinator_with_the_published_archive_has_the_simulations_records(real_data):
    path = str(real_data("gas-drift.zip"))
    dataset = load_dataset(path)
    simulated = prepared(dataset, load_recipe("safecal", dataset.task, {})).pools
    given = pools_beside_boards(
        load_recipe("safecal", dataset.task, {"calibration_data": path}), dataset.task
    )
    assert sum(len(pool.y) for pool in given) == 13_910 - 8_330 - 2_817
    assert all(np.array_equal(one.x, other.x) for one, other in zip(simulated, given, strict=True))


@pytest.mark.parametrize(
    ("recipe", "message"), [("safecal", "calibration_data=PATH"), ("centralized", "only `simulate`")]
)
def test_coordinator_refuses_what_it_cannot_do_before_it_starts(tmp_path, recipe, message):
    with pytest.raises(UsageError, match=message):
        sparsefleet.coordinate("gas", tmp_path / "run", recipe=recipe, wait_for=1, port=0)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("recipe", ["calibration-centroid", "clusterfl"])
def test_methods_that_need_each_answer_are_refused_under_secure_aggregation(tmp_path, recipe):
    with pytest.raises(RunError, match="needs each device's own answer"):
        small_run(tmp_path, recipe, settings={"secure_aggregation": True})


def test_adapter_never_scales_by_less_than_a_twentieth_of_the_pooled_scale():
    pooled = Scaler.from_moments(np.array([0, 0, 0, 100.0, 100, 100]), per_device=True)
    windows = np.array([[[-2, 7, 0.1]], [[2, 7, -0.1]]], np.float32)
    assert pooled.for_device(windows).mean_and_scale(3)[1].tolist() == [2, 0.5, 0.5]
    assert Scaler.own(3).for_device(windows) == Scaler.from_moments(moments_of(windows))


@pytest.mark.long
def test_safecal_on_boards_with_a_file_of_the_coordinators_own(sparsefleet, mosquitto):
    field = Field(sparsefleet, mosquitto.port)
    sparsefleet("data", "split", "synthetic", "--devices", 2, "--seed", 7, "--out", "own")
    field.devices()
    field.coordinator(recipe="safecal", calibration_data="own", rounds=3).finish()
    assert "calibration descent" in field.audited_report()["rounds"][-1]["notes"]["clusters"][0]["candidates"]
    assert state_of(field.folder / "run").arrays == {}  # the records stay out of the run's folder
