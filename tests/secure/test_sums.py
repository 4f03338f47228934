"""Whole runs on synthetic data: the sums are right, whoever drops."""

import re
from collections import Counter

import numpy as np
import pytest

from coordinator.audit import audit
from coordinator.errors import RunError
from coordinator.strategies.clustering import starting_points
from learn.sums import OUTPUTS
from sparsefleet import Query, State, Strategy, ask, tasks
from sparsefleet.errors import USER_ERRORS, UsageError
from sparsefleet.recipes import shipped
from tests.secure.conftest import Crash
from tests.support.runs import entries_of, state_of
from wire.messages import Welcome
from wire.secure.messages import Dealt

STAGES = ["SecureWork", "MaskInput", "Confirm", "Unmask"]


def assert_right(unmasked, records):
    """Against float64 means of what the devices held, within the bound that the announced steps imply."""
    query, encoding = unmasked.plan._query, unmasked.plan.encoding
    weights = [records[device].train_records if query.by_records else 1 for device in unmasked.vectors]
    numbers = np.array(list(unmasked.numbers.values()))
    numbers = numbers - numbers[:, :1] if query.relative else numbers
    assert np.allclose(
        unmasked.answers.numbers, np.average(numbers, 0, weights), 1e-14, unmasked.answers.error
    )
    carrier, allowed = unmasked.plan._shape.carrier, {}
    for output in reversed(encoding.outputs):  # the value first
        ranges = np.repeat(np.exp2(np.array(output.ranges) / 4), encoding.segments)
        allowed[output.name] = 1e-7 + ranges / output.levels * encoding.total_weight / sum(weights)
        if output.name == "square":
            allowed["square"] += 2 * abs(carrier.kept(query.models[0].weights)) * allowed["value"]
        plain = np.average([OUTPUTS[output.name](vector) for vector in unmasked.vectors.values()], 0, weights)
        wrong = abs(carrier.kept(unmasked.answers.mean[output.name] - plain)) > allowed[output.name]
        assert np.count_nonzero(wrong) <= unmasked.plan.clipped


def test_every_kind_of_sum_equals_the_plain_one_and_the_ledger_reconciles(watch):
    settings = {"warm_up_share": 0.25, "cluster_share": 0.25, "curve_steps": 1, "scaling": "pooled"}
    report = watch.run("ca-afp-cov", devices=4, rounds=4, **settings)
    for unmasked in watch.sums:
        assert_right(unmasked, report.devices)
    outputs = {(one.task, name) for one in watch.sums for name in one.answers.mean or [None]}
    assert outputs == {
        *[("Train", "value"), ("Train", "square"), ("Probe", "value"), ("Probe", "sign")],
        *[
            ("CurveStep", "value"),
            ("Violation", None),
            ("Losses", None),
            ("Moments", None),
            ("Calibrate", None),
        ],
    }
    assert not audit(watch.folder).problems and report.bytes.items["secure_aggregation"] > 0
    assert (report.secure.sums, report.secure.failed) == (len(watch.sums), 0)
    assert report.secure.clipped == sum(one.plan.clipped for one in watch.sums) < report.secure.values / 100
    assert report.bytes.terms["endpoint_gradients"].skipped == 0
    # Only the kept weights travel, and each in the bits announced.
    last, kept = watch.of("Train")[-1].plan, state_of(watch.folder).models[0].mask.active
    assert report.sparsity > 0.69 and last.coder.vector_bytes == -(-kept * last.encoding.outputs[0].bits // 8)
    steps = [entry.task for entry in entries_of(watch.folder) if (entry.round, entry.device) == (2, "s01")]
    assert steps[:4] == ["Train", "MaskInput", "Unmask", "CurveStep"]


def dropping(watch, stage, count, round_number=1):
    """So many of ten devices. There is a Confirm only after a first has dropped at the step before."""
    stages = ["MaskInput" if stage == "Confirm" else stage, *[stage] * (count - 1)]
    drops = {(f"s{number:02}", at, "Train") for number, at in enumerate(stages, 1)}
    watch.fault = lambda *step: "drop" if step in drops and watch.round == round_number else None


@pytest.mark.parametrize(
    "stage", [*STAGES[1:3], *(pytest.param(one, marks=pytest.mark.long) for one in STAGES[::3])]
)
def test_with_30_percent_dropping_the_sum_is_right(watch, stage):
    dropping(watch, stage, 3)
    report = watch.run(devices=10, rounds=1, scaling="none", weighting="records")
    (trained,) = watch.of("Train")
    assert len(trained.answers.devices) == {"Confirm": 9, "Unmask": 10}.get(stage, 7)
    assert_right(trained, report.devices)
    assert not audit(watch.folder).problems and not report.missing_devices


@pytest.mark.parametrize(
    "stage", [STAGES[1], *(pytest.param(one, marks=pytest.mark.long) for one in STAGES[2:])]
)
def test_below_the_threshold_the_query_fails_and_the_run_goes_on(watch, stage, caplog):
    dropping(watch, stage, 4)
    report = watch.run(devices=10, scaling="none")
    assert [(one.round, len(one.answers.devices)) for one in watch.of("Train")] == [(2, 10)]
    assert "round 1: no secure sum of Train: only 6 of 10 devices" in caplog.text
    assert (report.secure.failed, report.rounds_completed) == (1, 2) and not audit(watch.folder).problems


@pytest.mark.long
def test_a_run_whose_sums_all_fail_stops(watch):
    watch.fault = lambda device, stage, _: "drop" if (device, stage) == ("s01", "MaskInput") else None
    with pytest.raises(RunError, match=r"no secure sum has succeeded for 10 rounds \(only 2 of 3"):
        watch.run(devices=3, rounds=12, scaling="none", width=2)


class AsksTwo(Strategy):
    async def round(self, state, number):
        await ask(Query(tasks.Gradient(), state.models, self.devices[:2]))
        return state


def test_a_run_that_only_ever_asks_too_few_stops_too(watch):
    with pytest.raises(RunError, match=r"for 10 rounds \(its 2 devices are fewer"):
        watch.run(devices=3, rounds=12, scaling="none", options={"strategy": AsksTwo})


def test_an_extension_s_larger_steps_are_not_clipped(watch):
    settings = {"devices": 3, "final_rate": 0.02, "scaling": "none", "width": 2}
    watch.run(rounds=4, **settings)
    watch.run(rounds=5, options={"resume": True}, **settings)
    assert [one.plan.clipped for one in watch.of("Train") if one.round == 5] == [0]


def test_before_anything_is_masked_a_quorum_deals_again(watch):
    dropping(watch, "SecureWork", 5)
    report = watch.run(devices=10, rounds=1, scaling="none")
    assert [len(one.answers.devices) for one in watch.of("Train")] == [5]
    assert_right(watch.sums[0], report.devices)


@pytest.mark.long
def test_with_a_quorum_of_everyone_no_fault_changes_the_model(watch, tmp_path):
    settings = {
        "devices": 4,
        "quorum": 1,
        "candidates": ["previous", "anchor", "endpoints"],
        "curve_steps": 2,
    }
    undisturbed = watch.run(**settings)
    watch.folder = tmp_path / "disturbed"
    faults = {
        (0, "s01", "MaskInput", "Moments"): "drop",
        (1, "s01", "SecureWork", "Train"): "drop",
        (1, "s02", "MaskInput", "CurveStep"): "drop",
        (2, "s03", "Unmask", "CurveStep"): "drop",
        (2, "s04", "Unmask", "CurveStep"): "drop",
        (2, "s02", "MaskInput", "Losses"): "crash",
    }
    watch.fault = lambda *step: faults.pop((watch.round, *step), None)
    with pytest.raises(Crash):
        watch.run(**settings)
    assert watch.run(options={"resume": True}, **settings).model_sha256 == undisturbed.model_sha256
    assert not faults and not audit(watch.folder).problems


def test_devices_choose_their_clusters_and_small_ones_merge(watch):
    report = watch.run("ca-afp", devices=9, rounds=4, clusters=3, cohort=3, scaling="none")
    choices = [answer for _, request, answer in watch.messages if type(request).__name__ == "Choose"]
    assert all(len(one.counts) == 1 and not (one.numbers or one.vector) for one in choices)
    first = np.bincount([one.counts[0] for one in choices[:9]], minlength=3)
    sizes = np.bincount([device.cluster for device in report.devices.values()])
    assert first.min() < 3 <= sizes.min() and len(sizes) == len(state_of(watch.folder).models) < 3
    last = [one.answers.devices for one in watch.of("Train") if one.round == 4]
    assert [{report.devices[device].cluster for device in cohort} for cohort in last] == [
        {cluster} for cluster in range(len(sizes))
    ]
    assert not audit(watch.folder).problems

    model = state_of(watch.folder).models[0]
    points = starting_points(model, 3, 1)
    assert len({point.sha256 for point in [*points, *starting_points(model, 3, 1)]}) == 3
    assert np.allclose(np.mean([point.weights for point in points], 0), model.weights, atol=1e-6)


def test_devices_bound_their_own_updates(watch):
    report = watch.run(devices=3, rounds=1, update_bound=0.002, scaling="none")
    (trained,) = watch.of("Train")
    start = trained.plan._query.models[0].weights
    limit = 0.002 * np.linalg.norm(start)
    assert min(np.linalg.norm(vector - start) for vector in trained.vectors.values()) > 1.2 * limit
    assert np.linalg.norm(trained.answers.mean["value"] - start) < limit and report.secure.bounded == 3


def test_a_stuck_sensor_does_not_ruin_the_scaler_unnoticed(watch, monkeypatch):
    from edge_client import work

    real, sizes = work.moments_of, iter([1, 1, 1e5, 1])
    monkeypatch.setattr(work, "moments_of", lambda windows: real(windows * next(sizes)))
    with pytest.raises(RunError, match="far larger than the others'"):
        watch.run(devices=4, update_bound=1, scaling="pooled")


class PeeksLate(Strategy):
    async def round(self, state, number):
        train = tasks.Train(self.recipe.training())
        trained = await ask(Query(train, state.models, self.devices, each=number == 9))
        return State([state.models[0].with_weights(trained.mean["value"])])


def test_what_cannot_work_on_sums_is_refused_before_round_1(watch):
    with pytest.raises(RunError, match="PeeksLate needs each device's own answer to Train"):
        watch.run(rounds=10, options={"strategy": PeeksLate})
    assert not watch.messages
    with pytest.raises(RunError, match="needs 3 devices that train, not 2"):
        watch.run(devices=2)
    with pytest.raises(UsageError, match="at least `secure_minimum`"):
        watch.run(cohort=4, secure_minimum=5)
    for late in ("previous", "safeguard"):  # no round but the first could choose, so nothing would be learnt
        watch.folder = watch.folder.with_name(late)
        with pytest.raises(RunError, match=f'"{late}" must be the first of `candidates`'):
            watch.run(candidates=["anchor", late])
    assert not watch.inputs


@pytest.mark.long
@pytest.mark.parametrize("recipe", shipped())
def test_a_shipped_recipe_either_runs_on_sums_or_is_refused_before_it_asks_anything(watch, recipe):
    try:
        report = watch.run(recipe, devices=7, rounds=5, fine_tune_epochs=1, curve_steps=1, descent_steps=2)
    except USER_ERRORS as error:
        assert recipe not in ("default", "ca-afp-cov", "covfedavg", "scaffold", "safeavg")
        assert re.search("secure.aggregation", str(error))
        assert all(isinstance(request, Welcome) for _, request, _ in watch.messages)
    else:
        assert report.secure.sums and not report.secure.failed and not audit(watch.folder).problems


@pytest.mark.long
def test_a_fleet_too_large_for_a_complete_graph_trains_with_dropouts(watch):
    drops = {f"s{number:02}": STAGES[number % 4] for number in range(1, 22)}
    watch.fault = lambda device, *step: "drop" if step == (drops.get(device), "Train") else None
    report = watch.run(devices=70, rounds=1, codec="delta")
    assert len(watch.of("Train")[0].answers.devices) == 59 and not audit(watch.folder).problems
    assert max(len(answer.sealed) for _, _, answer in watch.messages if isinstance(answer, Dealt)) < 40 * 48
    assert report.secure.failed == 0


@pytest.mark.long
def test_a_secure_run_keeps_to_a_budget(watch):
    report = watch.run("default", devices=8, rounds=30, cohort=4, device_budget=18_000)
    spent = Counter()
    for (_, device, _), account in audit(watch.folder).accounts.rows.items():
        spent[device] += account.wire
    assert 3 < report.rounds_completed < 30 and 10_000 < max(spent.values()) <= 18_000
    assert not report.missing_devices
