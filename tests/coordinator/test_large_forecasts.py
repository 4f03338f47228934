"""`plan` for a fleet that it rehearses in miniature."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinator.recipe import Recipe
from sparsefleet.planning import stand_ins
from sparsefleet.planning.plan import plan


@given(st.integers(1, 3000), st.integers(0, 200), st.integers(0, 3000), st.integers(1, 5))
def test_each_device_is_played_once_and_drawn_as_often(trainers, held_out, cohort, clusters):
    windows = {f"d{number}": 9 * (number < trainers) for number in range(trainers + held_out)}
    drawn, parts = stand_ins.miniature(Recipe(strategy="ca-afp", cohort=cohort, clusters=clusters), windows)
    assert sorted(device for part in parts.values() for device in part) == sorted(windows)
    assert all(windows[device] == windows[one] for one, part in parts.items() for device in part)
    playing = sum(bool(windows[one]) for one in parts)
    assert playing == trainers or trainers > 64
    share = min(drawn or playing, playing) / playing
    assert share == pytest.approx(min(cohort or trainers, trainers) / trainers, rel=0.02)


def test_a_miniature_forecasts_what_the_whole_fleet_does(monkeypatch):
    settings = {"model": "mlp", "width": 4, "rounds": 3, "cohort": 8, "epochs": 1, "sampling": "turns"}

    def forecast():
        link = {"bits_per_second": 1e4, "step_ms": 10, "tls": True}
        return plan(task="synthetic", devices=12, hold_out=1, recipe="fedavg", settings=settings, **link)

    whole = forecast()
    monkeypatch.setattr(stand_ins, "_MOST_REHEARSED_IN_FULL", 3)
    monkeypatch.setattr(stand_ins, "_FEWEST_DEVICES", 3)
    small = forecast()
    assert len(set(small.by_device.values())) <= 4
    for name in ("wire", "tls", "seconds", "by_round"):
        assert getattr(small, name) == pytest.approx(getattr(whole, name), rel=0.02)
    assert small.by_device.keys() == whole.by_device.keys()
    assert small.by_device["d13"] == whole.by_device["d13"]  # who is held out
    assert sum(small.by_device.values()) == small.wire + small.tls
