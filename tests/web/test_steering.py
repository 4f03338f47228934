"""A run that is paused, stopped, killed or fails, seen from outside."""

import os
import pty
import socket
import subprocess
import sys

import pytest

import sparsefleet
from coordinator.errors import RunError
from coordinator.monitoring.monitor import Monitor
from coordinator.monitoring.reader import RunReader
from coordinator.monitoring.status import LiveFolder
from coordinator.strategies.fedavg import FedAvg
from tests.support.brokers import wait_for
from tests.support.commands import sets
from tests.support.runs import report_of, small_run
from tests.web.browsing import dashboard_of
from tests.web.conftest import client_for

SHORT = {"devices": 3, "settings": {"rounds": 3}}


def acting(act):
    """FedAvg, which acts at the end of each round, before it is committed."""

    class Acting(FedAvg):
        async def round(self, state, number):
            state = await super().round(state, number)
            act(number)
            return state

    return Acting


def test_a_paused_and_stopped_run_resumes_to_the_same_model(tmp_path):
    run, seen = tmp_path / "run", []
    live, reader = LiveFolder(run), RunReader(run)

    def pause_in_round_two(number):
        if number == 2:
            live.make_wish("pause")
            seen.append(reader.look().run)

    def stop_once_paused(status):
        if status.stage == "paused" and live.wish() == "pause":
            seen.append(reader.look().run)
            live.make_wish("stop")

    with pytest.raises(sparsefleet.Stopped):
        small_run(run, "fedavg", strategy=acting(pause_in_round_two), on_status=stop_once_paused, **SHORT)
    seen.append(reader.look().run)
    assert [(one.state, one.rounds_completed) for one in seen] == [
        ("pausing", 1),
        ("paused", 2),
        ("stopped", 2),
    ]
    assert seen[1].device_states == {"ready": 3}

    ends = []
    resumed = small_run(
        run, "fedavg", strategy=acting(lambda _: None), resume=True, on_status=ends.append, **SHORT
    )
    so_far = ends[-1].message_bytes
    plain = small_run(tmp_path / "plain", "fedavg", on_status=ends.append, **SHORT)
    assert resumed.model_sha256 == plain.model_sha256
    assert so_far > ends[-1].message_bytes > 0  # the boards joined twice
    assert not sparsefleet.audit(run).problems
    assert reader.look() == RunReader(run).whole()
    assert reader.look().run.measured_bytes == resumed.bytes.wire
    assert not live.path.exists()


@pytest.mark.long
@pytest.mark.parametrize(("stage", "rounds_done"), [("training", 0), ("scoring", 3)])
def test_a_stop_before_or_after_the_rounds_loses_nothing(tmp_path, monkeypatch, stage, rounds_done):
    run, enter = tmp_path / "run", Monitor.enter

    def stop_on_entering(monitor, entered):
        enter(monitor, entered)
        if entered == stage:
            LiveFolder(run).make_wish("stop")
            wait_for(lambda: not monitor._fleet[0]._network._deferred.empty(), "the stop to be noticed")

    with monkeypatch.context() as patch, pytest.raises(sparsefleet.Stopped):
        patch.setattr(Monitor, "enter", stop_on_entering)
        small_run(run, "fedavg", **SHORT)
    stopped = RunReader(run).whole().run
    assert (stopped.state, stopped.rounds_completed) == ("stopped", rounds_done)
    resumed, plain = (
        small_run(run, "fedavg", resume=True, **SHORT),
        small_run(tmp_path / "b", "fedavg", **SHORT),
    )
    assert (resumed.model_sha256, resumed.accuracy) == (plain.model_sha256, plain.accuracy)
    assert not sparsefleet.audit(run).problems


@pytest.mark.long
def test_a_reader_follows_a_failure_its_repair_and_an_extension(tmp_path):
    reader = RunReader(tmp_path)

    def fail_in_round_two(number):
        if reader.look().run.rounds_completed == 1:
            raise RunError("out of luck")

    with pytest.raises(RunError):
        small_run(tmp_path, "fedavg", strategy=acting(fail_in_round_two), **SHORT)
    run = reader.look().run
    assert (run.state, run.error, run.live) == ("failed", "out of luck", False)
    for rounds in (3, 5):
        looking = acting(lambda _: reader.look())
        report = small_run(
            tmp_path, "fedavg", strategy=looking, resume=True, devices=3, settings={"rounds": rounds}
        )
        picture = reader.look()
        assert (picture.run.state, len(picture.rounds)) == ("finished", rounds)
        assert {line.item: line.measured for line in picture.ledger} == report.bytes.items


@pytest.mark.long
def test_serve_steers_a_run_beside_it_and_sees_it_killed(sparsefleet):
    run = ["--data", "synthetic", "--devices", 3, "--recipe", "fedavg", *sets(width=8, rounds=100_000)]
    simulation = sparsefleet.start("simulate", *run, "--out", "run")
    simulation.wait_for_output("3/100000")
    server = sparsefleet.start("serve", "run", "--http", "127.0.0.1:0")
    with client_for(dashboard_of(server)) as client:
        assert client.post("/api/run/pause").json()["state"] in ("pausing", "paused")
        simulation.wait_for_output("paused after round")
        assert client.get("/api/models/shared").status_code == 409
        simulation.kill()
        wait_for(lambda: client.get("/healthz").json()["state"] == "interrupted", "the kill to be noticed")
        assert client.post("/api/run/resume").status_code == 409
    server.process.terminate()
    assert server.finish(130).endswith("stopped\n")


@pytest.mark.long
def test_a_reader_that_never_reads_holds_up_nothing(sparsefleet):
    run = ["--data", "synthetic", "--devices", 3, "--recipe", "fedavg", *sets(width=8, rounds=40)]
    simulation = sparsefleet.start("simulate", *run, "--out", "run", "--http", "127.0.0.1:0")
    address = "127.0.0.1", client_for(dashboard_of(simulation)).base_url.port
    with socket.create_connection(address) as events, socket.create_connection(address) as page:
        events.sendall(b"GET /api/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        page.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 5)
        output = simulation.finish()
    assert report_of(sparsefleet.folder / "run")["rounds_completed"] == 40
    assert "\x1b" not in output
    assert "Traceback" not in output


@pytest.mark.long
def test_a_terminal_gets_bars_in_place_of_a_line_for_each_round(tmp_path):
    run = ["--data", "synthetic", "--devices", "3", "--recipe", "fedavg", *sets(width=8, rounds=60)]
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "sparsefleet", "simulate", *run, "--link", "memory", "--out", "run"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError), os.fdopen(screen, "rb", buffering=0) as file:  # at its end
            while part := file.read(65536):
                shown += part
    assert process.returncode == 0
    assert b" left  training  loss " in shown
    assert b"MB so far" not in shown
    assert b"sparsefleet report run" in shown
