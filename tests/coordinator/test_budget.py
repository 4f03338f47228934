"""`plan` and `device_budget`."""

import json
from collections import Counter

import pytest

import sparsefleet
from coordinator import run
from coordinator.errors import RunError
from sparsefleet.cli import main
from sparsefleet.errors import UsageError
from sparsefleet.planning import fitting
from sparsefleet.planning.plan import plan
from sparsefleet.recipes import load_recipe
from tests.support.runs import SMALL, report_of, small_run

DELTA = SMALL | {"codec": "delta", "learning_rate": 0.01}


def spent_by_device(folder):
    spent = Counter()
    for (_, device, _), account in sparsefleet.audit(folder).accounts.rows.items():
        spent[device] += account.wire
    return spent


@pytest.mark.parametrize(("codec", "error"), [("float32", 0.01), ("delta", 0.2)])
def test_plan_forecasts_each_devices_bytes(tmp_path, codec, error):
    settings = DELTA | {"codec": codec, "clusters": 1}
    forecast = plan("synthetic", devices=5, recipe="ca-afp", settings=settings)
    report = small_run(tmp_path, settings=settings)
    assert forecast.wire == pytest.approx(report.bytes.wire, rel=error)
    assert forecast.by_device == pytest.approx(spent_by_device(tmp_path), rel=2 * error)


def test_plan_for_boards_needs_no_data_and_times_the_link(capsys):
    command = "plan --task uci-har --devices 2 --recipe fedavg --set rounds=3 --rate 64kbit --tls --json"
    assert main(command.split()) == 0
    forecast = json.loads(capsys.readouterr().out)
    transfers = 7 * 4 * 89_254  # three each way, and the final model
    assert forecast["by_device"]["d01"] == pytest.approx(transfers, rel=0.01)
    assert forecast["seconds"] == pytest.approx(transfers * 8 / 64_000, rel=0.01)


@pytest.mark.parametrize(
    ("text", "count"),
    [("200KB", 200_000), ("1.5 MB", 1_500_000), ("64KiB", 65_536), ("5k", 5000), (900, 900)],
)
def test_budget_as_people_type_it(text, count):
    assert load_recipe("default", None, {"device_budget": text}).device_budget == count


@pytest.mark.parametrize("text", ["200kb", "1,5MB", "-3KB", "lots"])
def test_unclear_budget_is_refused(text):
    with pytest.raises(UsageError, match="such as 200KB"):
        load_recipe("default", None, {"device_budget": text})


def test_run_fits_itself_to_the_budget_and_still_prunes(tmp_path):
    settings = DELTA | {"rounds": 30, "device_budget": 30_000, "clusters": 1}
    report = small_run(tmp_path, settings=settings)
    assert 3 < report.rounds_completed < 30
    assert 0.6 * 30_000 < max(spent_by_device(tmp_path).values()) <= 30_000
    assert report.sparsity >= 0.7
    assert not report.missing_devices
    # The same command again finds the run finished, and does not take its 30 rounds for an extension.
    assert small_run(tmp_path, settings=settings, resume=True).run == report.run
    assert all(cluster["devices"] for cluster in report.rounds[-1].notes["clusters"])
    with pytest.raises(RunError, match="too little of its budget"):
        small_run(tmp_path, settings=settings | {"rounds": 31}, resume=True)
    assert report_of(tmp_path)["run"] == report.run
    assert sparsefleet.evaluate(tmp_path, data="synthetic", devices=5, local_epochs=1).columns


@pytest.mark.long
@pytest.mark.parametrize("budget", [14_000, 18_000])
def test_a_tight_budget_runs_every_round_that_it_plans(tmp_path, budget):
    settings = {"cohort": 3, "device_budget": budget, "fine_tune_epochs": 0, "epochs": 1}
    report = sparsefleet.simulate("synthetic", tmp_path, devices=30, link="memory", settings=settings)
    assert report.rounds_completed == report.recipe.rounds and report.sparsity >= 0.7


def test_training_ends_when_nobody_can_afford_a_round_and_all_are_still_scored(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_PLANNED_SHARE", 2)
    monkeypatch.setattr(fitting, "_least_to_be_drawn", lambda made: 0)
    report = small_run(tmp_path, "fedavg", devices=2, settings=DELTA | {"device_budget": 25_000})
    assert all(one.notes["clusters"][0]["devices"] for one in report.rounds)
    assert 1 < report.rounds_completed < report.recipe.rounds
    assert not report.missing_devices


def test_budget_that_no_run_fits_is_refused_before_training(tmp_path):
    with pytest.raises(UsageError, match=r"raise it to [\d,]+ or more, or set codec=delta"):
        small_run(tmp_path, settings={"device_budget": 30_000})


def test_coordinator_sends_nothing_past_the_budget_when_the_forecast_was_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "fit_once", lambda *_: None)
    settings = DELTA | {"device_budget": 15_000, "silence": 0.2}
    with pytest.raises(RunError, match="spent its budget"):
        small_run(tmp_path, settings=settings)
    assert 12_000 < max(spent_by_device(tmp_path).values()) <= 15_000
    with pytest.raises(RunError, match="resume with a higher"):
        small_run(tmp_path, settings=settings | {"device_budget": 5000}, resume=True)
    report = small_run(tmp_path, settings=settings | {"device_budget": 90_000}, resume=True)
    assert (report.rounds_completed, report.missing_devices) == (10, [])
    assert not sparsefleet.audit(tmp_path).problems


@pytest.mark.parametrize(
    ("recipe", "settings"), [("default-local", {}), ("default", {"shots": 5, "rounds": 1})]
)
def test_plan_takes_local_training_and_held_out_subjects(recipe, settings):
    forecast = plan(
        task="synthetic", devices=2, hold_out=1, windows=20, recipe=recipe, settings=settings, step_ms=1000
    )
    assert 250 <= forecast.seconds <= 255  # personalising takes at least 250 steps
