"""What is shown of runs that are not the usual kind."""

import json

import pytest
from playwright.sync_api import expect

import sparsefleet
from coordinator.monitoring.reader import RunReader
from coordinator.monitoring.scored import Scored
from coordinator.spending import Spending
from tests.support.brokers import wait_for
from tests.support.runs import report_of, small_run
from tests.web.browsing import Visit
from tests.web.test_steering import acting


def test_the_worst_device_is_named_from_its_own_group(finished, tmp_path):
    report = report_of(finished)
    worst = report["accuracy"]["worst"]
    stranger = {"cluster": 0, "train_records": 0, "test_records": 9, "accuracy": worst}
    report["devices"] = {"a-stranger": stranger} | report["devices"]
    report["accuracy_held_out"] = report["accuracy"] | {"devices": 1}
    (tmp_path / "report.json").write_text(json.dumps(report))
    result = Scored.read(tmp_path, report["run"]).result()
    assert report["devices"][result.accuracy.worst_device]["train_records"] > 0
    assert result.held_out.worst_device == "a-stranger"


@pytest.mark.long
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        *((recipe, {}) for recipe in ("scaffold", "safecal", "clusterfl", "centralized", "default")),
        ("local", {"rounds": 0}),
        ("fedavg", {"secure_aggregation": True, "cohort": 4}),
    ],
)
def test_any_recipe_is_pictured_as_it_is_reported(tmp_path, recipe, settings):
    report = small_run(tmp_path, recipe, devices=4, settings={"rounds": 4} | settings)
    picture = RunReader(tmp_path).whole()
    assert {line.item: line.measured for line in picture.ledger} == report.bytes.items
    assert sum(one.formula_bytes for one in picture.rounds) == report.bytes.formula_extended
    assert sum(one.bytes_down + one.bytes_up for one in picture.devices) == report.bytes.wire
    assert picture.run.result.accuracy.mean == report.accuracy.mean


@pytest.mark.long
def test_a_board_that_is_out_of_budget_is_not_called_ready(tmp_path, monkeypatch):
    reader, left, seen = RunReader(tmp_path), Spending.left, []

    def nothing_left_for_s02(spending, device):
        return 0 if device == "s02" and seen else left(spending, device)

    def look_until_spent(number):
        if number == 2:
            wait_for(lambda: reader.look().run.device_states.get("spent") == 1, "the state", 10)
        seen.append(number)

    monkeypatch.setattr(Spending, "left", nothing_left_for_s02)
    monkeypatch.setattr("coordinator.budget.Fit.allows_round", lambda *_: True)
    small_run(tmp_path, "fedavg", devices=3, settings={"rounds": 2}, strategy=acting(look_until_spent))
    assert seen == [1, 2]
    assert "device_budget" in reader.whole().devices[1].last_error


@pytest.mark.long
def test_the_page_says_what_is_unusual_about_a_run(browser, tmp_path):
    def opened(*names):
        page = sparsefleet.report(*(tmp_path / name for name in names), out=tmp_path / "page.html")[0]
        visit = Visit(browser, page.as_uri())
        expect(visit.page.locator(".card:visible").first).to_be_visible()
        return visit

    short = {"rounds": 2}
    small_run(tmp_path / "cut", "fedavg", devices=4, settings={"rounds": 50, "device_budget": 120_000})
    small_run(tmp_path / "pooled", "centralized", devices=4, settings=short | {"seed": 42})
    small_run(tmp_path / "strangers", "fedavg", devices=4, settings=short, hold_out=1)
    small_run(tmp_path / "many", "clusterfl", devices=10, settings=short | {"validation": True})

    visit = opened("cut", "pooled")
    assert "do not compare" not in visit.open("Compare").inner_text()
    expect(visit.open("Overview")).to_contain_text("of the 50 asked for")
    visit = opened("strangers", "cut")
    expect(visit.open("Compare")).to_contain_text("do not compare")
    expect(visit.open("Results")).to_contain_text("Subjects who never trained")
    visit = opened("many")
    view = visit.open("Overview")
    expect(view).to_contain_text("Final accuracy, on validation windows")
    expect(view.locator(".card", has_text="Training loss").locator(".js-line")).to_have_count(1)
    expect(visit.open("Model")).to_contain_text("No device trains this one")
    visit.assert_clean()
