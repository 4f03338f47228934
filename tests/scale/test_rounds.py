"""What a round costs is counted here, in lines run, messages and bytes. benchmarks/scale.py times it."""

import sys
import tracemalloc
from collections import Counter
from types import SimpleNamespace

import pytest

import sparsefleet
from benchmarks.scale_parts import MB, mosquitto, simulate
from coordinator.exchanges import Exchanges
from coordinator.monitoring.monitor import Monitor
from coordinator.presence import Presence
from coordinator.store import open_store
from coordinator.switchboard import Switchboard
from edge_client.agent import Agent
from tests.conftest import ROOT
from tests.support.runs import entries_of, report_of, small_run
from wire.address import Topics
from wire.memory import MemoryNetwork
from wire.messages import Delivery, Result, Work
from wire.tasks import Calibrate

QUICK = {"width": 4, "cohort": 2, "epochs": 1, "fine_tune_epochs": 0}
SHORT = {"rounds": 2, "epochs": 1, "fine_tune_epochs": 0}


def lines_run_in_a_round(folder, devices, monkeypatch):
    """By the coordinator in round 6 of `default`, which follows the first mask."""
    lines, earlier, package = Counter(), sys.gettrace(), str(ROOT / "coordinator")

    def trace(frame, event, _):
        lines[event] += 1
        return trace if frame.f_code.co_filename.startswith(package) else None

    def round_done(monitor, number, *_):
        sys.settrace(trace if number == 5 else earlier)
        if number == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "round_done", round_done)
    with pytest.raises(KeyboardInterrupt):
        sparsefleet.simulate("synthetic", folder, devices=devices, settings=QUICK, link="memory")
    return lines["line"]


def test_a_round_runs_no_line_for_a_device_that_is_not_drawn(tmp_path, monkeypatch):
    few, many = (lines_run_in_a_round(tmp_path / str(count), count, monkeypatch) for count in (12, 72))
    assert few > 500
    assert many - few < 72 - 12


def test_only_the_device_that_dropped_is_called(tmp_path, monkeypatch):
    hellos, say_hello, lost = Counter(), Agent._say_hello, []

    def counting(agent, *challenge):
        hellos[agent._device.name] += bool(lost)
        say_hello(agent, *challenge)

    def lose_one_before_the_round(monitor, roster):
        if not lost:
            lost.append("s02")
            roster._switchboard.presence.present.discard("s02")
            roster.drop("s02")

    monkeypatch.setattr(Agent, "_say_hello", counting)
    monkeypatch.setattr(Monitor, "wait_while_paused", lose_one_before_the_round)
    report = small_run(
        tmp_path, "default", devices=3, settings=QUICK | {"cohort": 0, "rounds": 1, "quorum": 1}
    )
    assert +hellos == {"s02": 1}
    assert report.rounds[0].notes["clusters"][0]["devices"] == ["s01", "s02", "s03"]


def test_keys_are_looked_up_again_only_after_a_change():
    keys, looked_up, edition = {"a": b"key", "b": b"key"}, [], [object()]
    presence = Presence(Topics(), lambda name: looked_up.append(name) or keys.get(name), lambda: edition[0])
    assert presence.revoked_of("ab") == presence.revoked_of("ab") == set()
    assert looked_up == ["a", "b"]
    assert presence.revoked_of("abc") == {"c"}
    del keys["a"]
    edition[0] = object()
    assert presence.revoked_of("abc") == {"a", "c"}


def test_a_query_of_the_whole_fleet_holds_its_model_once(tmp_path):
    small_run(tmp_path, "default", devices=1, settings=QUICK | {"rounds": 1})
    network, names, answers = MemoryNetwork(), [f"d{number}" for number in range(400)], []
    for name in names:
        Agent(SimpleNamespace(name=name, answer=lambda *_: Result()), network, Topics())
    switchboard = Switchboard(network, Topics(), 60, 60)
    network.start()
    switchboard.listen(0)
    work = Work(1, 0, 0, Calibrate(), [bytes(8)], [Delivery(bytes(8), weights=bytes(MB // 4))], True)
    with open_store(tmp_path, write=True) as store:
        exchanges = Exchanges(switchboard, store)
        tracemalloc.start()
        exchanges.run([exchanges.prepare(name, "Calibrate", work, answers.append) for name in names])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert len(answers) == len(names)
    assert peak < 40 * MB  # a copy for each is 100 MB


def check_thousand_devices(out, broker, settings):
    usage = simulate(out, 1000, {"cohort": 100} | settings, broker)
    assert usage.peak_together < 4e9
    assert sparsefleet.audit(out).problems == []
    assert {entry.outcome for entry in entries_of(out)} == {"answered"}
    report = report_of(out)
    assert report["accuracy"]["devices"] == 1000
    drawn = [[cluster["devices"] for cluster in one["notes"]["clusters"]] for one in report["rounds"]]
    assert {sum(map(len, cohorts)) for cohorts in drawn} == {100}
    assert report["bytes"]["items"]["repeats"] == 0
    return report


@pytest.mark.long
def test_thousand_devices_finish_a_default_run_through_mosquitto(tmp_path, program):
    program("mosquitto")
    with mosquitto() as broker:
        report = check_thousand_devices(tmp_path, broker, {})
    assert report["rounds_completed"] == 40
    assert report["accuracy"]["mean"] > 90


@pytest.mark.long
def test_thousand_devices_fit_the_embedded_broker(tmp_path):
    check_thousand_devices(tmp_path, None, SHORT)


@pytest.mark.long
def test_thousand_devices_send_the_paper_cnn_at_once_to_be_clustered(tmp_path, program):
    program("mosquitto")
    settings = {"model": "paper-cnn", "codec": "float32", "clusters": 3, "learning_rate": 1e-3}
    with mosquitto() as broker:
        report = check_thousand_devices(tmp_path, broker, settings | SHORT)
    assert {own["cluster"] for own in report["devices"].values()} == {0, 1, 2}
