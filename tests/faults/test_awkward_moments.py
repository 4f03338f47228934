"""Faults at exact moments, which only the in-memory link can hit every time."""

import gc
import sqlite3
import subprocess
import sys
import time

import pytest

import sparsefleet
from coordinator.errors import RunError
from coordinator.roster import Roster
from coordinator.store import Store
from coordinator.tally import Tally
from edge_client.agent import Agent
from edge_client.device import Device
from edge_client.memory import RunMemory
from tests.support.runs import entries_of, small_run
from wire import tasks
from wire.messages import Welcome, Work, decode_request


def test_hello_while_joining_does_not_upset_the_count(tmp_path, monkeypatch):
    work = Agent._work

    def reconnecting(self, key, data):
        if isinstance(decode_request(data), Welcome):
            self.connected()
        work(self, key, data)

    monkeypatch.setattr(Agent, "_work", reconnecting)
    small_run(tmp_path)
    assert sparsefleet.audit(tmp_path).problems == []


def test_round_begins_again_with_others_when_its_whole_cohort_dies(tmp_path, monkeypatch):
    dead, work, received = set(), Agent._work, Agent.received

    def dying(self, key, data):
        request = decode_request(data)
        if isinstance(request, Work) and request.round == 2 and len(dead) < 3:
            dead.add(self)
        else:
            work(self, key, data)

    monkeypatch.setattr(Agent, "_work", dying)
    monkeypatch.setattr(Agent, "received", lambda self, *message: self in dead or received(self, *message))
    # Less than half of the fleet is left for the clustering, the probes and the test.
    report = small_run(tmp_path, devices=5, settings={"silence": 0.3, "wait_limit": 20})
    assert set(report.missing_devices) == {agent._device.name for agent in dead}
    assert len(report.rounds[1].notes["clusters"][0]["devices"]) == 2
    assert sparsefleet.audit(tmp_path).problems == []


def test_board_that_fails_its_fine_tuning_once_still_gets_its_model(tmp_path, monkeypatch):
    failed, answer = [], Device.answer

    def once(self, session, exchange, request):
        if isinstance(getattr(request, "task", None), tasks.FineTune) and not failed:
            failed.append(self.name)
            return self.refuse("not now")
        return answer(self, session, exchange, request)

    monkeypatch.setattr(Device, "answer", once)
    assert small_run(tmp_path).missing_devices == []
    assert failed


def interrupt(monkeypatch, owner, method, when=lambda *_: True):
    original = getattr(owner, method)

    def interrupted(*arguments, **options):
        if when(*arguments):
            monkeypatch.setattr(owner, method, original)
            raise KeyboardInterrupt
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, interrupted)


def test_resume_before_the_first_round_keeps_the_recipe(tmp_path, monkeypatch):
    interrupt(monkeypatch, Store, "commit_round", lambda store, number, *_: number == 1)
    with pytest.raises(KeyboardInterrupt):
        small_run(tmp_path, "covfedavg")
    report = sparsefleet.simulate("synthetic", tmp_path, devices=5, link="memory", resume=True)
    assert (report.recipe_name, report.recipe.model, report.rounds_completed) == ("covfedavg", "mlp", 10)
    assert sparsefleet.audit(tmp_path).problems == []


def test_resume_after_the_scores_still_dismisses_the_devices(tmp_path, monkeypatch):
    interrupt(monkeypatch, Roster, "dismiss")
    with pytest.raises(KeyboardInterrupt):
        small_run(tmp_path)
    small_run(tmp_path, resume=True)
    assert [entry.task for entry in entries_of(tmp_path)[-10:]] == ["Welcome"] * 5 + ["Farewell"] * 5
    assert sparsefleet.audit(tmp_path).problems == []


def test_store_that_was_never_filled_blocks_nothing(tmp_path):
    database = sqlite3.connect(tmp_path / "run.db")
    database.execute("PRAGMA journal_mode = WAL")
    database.close()
    assert small_run(tmp_path, resume=True).rounds_completed == 10


def test_device_deletes_only_the_folders_of_its_own_earlier_runs(tmp_path):
    (tmp_path / "recordings").mkdir()
    (tmp_path / ".DS_Store").touch()
    RunMemory("0000aaaa", tmp_path)
    RunMemory("0000bbbb", tmp_path)
    assert {path.stem for path in tmp_path.iterdir()} == {"recordings", ".DS_Store", "0000bbbb"}


def test_rounds_leave_no_vectors_for_the_garbage_collector(tmp_path):
    gc.collect()
    gc.disable()
    try:
        small_run(tmp_path, "ca-afp-cov")
        assert sum(type(thing) is Tally for thing in gc.get_objects()) <= 3
    finally:
        gc.enable()


@pytest.mark.parametrize("quorum", [0.5, 1])
def test_board_that_crashes_on_every_attempt_is_not_retried_for_ever(tmp_path, monkeypatch, quorum):
    crashes, work = [], Agent._work

    def crashing(self, key, data):
        if self._device.name != "s01" or not isinstance(
            getattr(decode_request(data), "task", None), tasks.FineTune
        ):
            return work(self, key, data)
        crashes.append(time.monotonic())
        assert crashes[-1] < crashes[0] + 30, "still retrying"
        self._process = len(crashes).to_bytes(8, "big")
        self._finished()
        return self.connected()

    monkeypatch.setattr(Agent, "_work", crashing)
    if quorum < 1:
        assert small_run(tmp_path, settings={"rounds": 1}).missing_devices == ["s01"]
        assert len(crashes) == 3
    else:
        with pytest.raises(RunError, match="s01: it restarted"):
            small_run(tmp_path, settings={"rounds": 1, "quorum": 1, "wait_limit": 1})


_KILLED_IN_A_WRITE = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE torn AS SELECT zeroblob(1000000);")
os.kill(os.getpid(), 9)
"""


def test_a_kill_that_leaves_a_rollback_journal_blocks_neither_a_start_nor_a_reader(tmp_path):
    """The store has such a journal for a moment when a run begins and when it ends."""

    def tear():
        subprocess.run([sys.executable, "-c", _KILLED_IN_A_WRITE, tmp_path / "run.db"])
        assert (tmp_path / "run.db-journal").stat().st_size

    tear()
    report = small_run(tmp_path, settings={"rounds": 2}, resume=True)
    tear()
    assert sparsefleet.audit(tmp_path).problems == []
    tear()
    assert small_run(tmp_path, settings={"rounds": 2}, resume=True) == report
