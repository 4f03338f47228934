"""Devices, brokers and coordinators that stop, return or arrive late: real processes on Mosquitto."""

import resource
import signal

import pytest

from edge_client.state import StateFolder
from replay.shard import save_shard
from tests.support.brokers import wait_for
from tests.support.field import Field
from tests.support.proxy import Proxy
from tests.support.runs import entries_of, small_run

ANSWERED = "SELECT count(*) FROM ledger WHERE outcome = 'answered' AND task = '{}' AND device = '{}'"


@pytest.fixture
def field(sparsefleet, mosquitto):
    with Proxy(mosquitto.port, delay=0.01) as proxy:  # slow enough to be interrupted
        yield Field(sparsefleet, proxy.port, devices=4)


def test_frozen_and_departed_devices_block_nobody_and_a_late_one_gets_a_cluster(field):
    devices = field.devices()
    save_shard(field.shards["s04"], field.folder / "s05.shard")
    coordinator = field.coordinator(
        wait_for=4, rounds=40, clusters=2, cohort=2, silence=2, warm_up_share=0.05
    )
    field.wait_for_round(3)
    devices["s01"].process.send_signal(signal.SIGSTOP)  # its connection stays open
    coordinator.wait_for_output("going on without s01: silent for 2 s")
    coordinator.process.send_signal(signal.SIGSTOP)
    devices["s01"].process.send_signal(signal.SIGCONT)  # and its late answer arrives
    devices["s02"].process.terminate()
    field.device("s05").wait_for_output("connected")
    coordinator.process.send_signal(signal.SIGCONT)
    coordinator.finish()

    report = field.audited_report()
    assert report["missing_devices"] == ["s02"]
    assert report["bytes"]["items"]["repeats"] > 0
    assert report["bytes"]["unknown_bound"] > 0
    assert report["rounds"][-1]["notes"]["phase"] == "pruning"
    assert sum(len(cluster["devices"]) for cluster in report["rounds"][-1]["notes"]["clusters"]) == 2
    late = [entry.task for entry in entries_of(field.folder / "run") if entry.device == "s05"]
    assert late[:2] == ["Welcome", "Losses"]
    assert {"Train", "FineTune"} <= set(late)
    assert StateFolder(field.folder / "s05").trained_in(report["run"]).model.kernel_zeros > 0


def test_full_quorum_waits_for_a_killed_device_which_returns_with_its_curve_and_snapshot(field, tmp_path):
    settings = {"quorum": 1, "cohort": 0, "rounds": 4, "curve_steps": 12, "seed": 42, "silence": 3}
    devices = field.devices()
    coordinator = field.coordinator(recipe="covfedavg", **settings)
    wait_for(lambda: field.query(ANSWERED.format("CurveStep", "s02")) >= 2, "a curve", 120)
    devices["s02"].kill()
    coordinator.wait_for_output("3 of 4 devices answered and 4 must; waiting for s02: it disconnected")
    assert list((tmp_path / "s02/current").glob("*/*.memory"))
    save_shard(field.shards["s03"], tmp_path / "s02.shard")  # as if it had gone on recording
    field.device("s02")
    coordinator.finish()
    undisturbed = small_run(tmp_path / "undisturbed", "covfedavg", devices=4, settings=settings)
    report = field.audited_report()
    assert report["model_sha256"] == undisturbed.model_sha256
    assert report["bytes"]["formula_extended"] == undisturbed.bytes.formula_extended
    assert not list((tmp_path / "s02/current").iterdir())


def test_full_disks_and_torn_files_lose_nothing_that_was_committed(field, tmp_path):
    devices = field.devices()
    coordinator = field.coordinator(quorum=1, rounds=20)
    field.wait_for_round(3)
    resource.prlimit(coordinator.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert "error: cannot use" in coordinator.finish(1).splitlines()[-1]
    devices["s01"].kill()
    (snapshot,) = (tmp_path / "s01/current").glob("*/snapshot")
    snapshot.write_bytes(snapshot.read_bytes()[:1000])
    field.device("s01")
    assert "resuming after round" in field.coordinator("--resume", quorum=1, rounds=20).finish()
    report = field.audited_report()
    assert (
        report["model_sha256"]
        == small_run(tmp_path / "plain", devices=4, settings={"rounds": 20}).model_sha256
    )

    (kept,) = StateFolder(tmp_path / "s02").model_files()
    before = kept.read_bytes()
    resource.prlimit(devices["s02"].process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    output = field.coordinator(out="next", wait_for=3, rounds=2).finish()
    assert "device s02 cannot join: [Errno 27] File too large" in output
    assert kept.read_bytes() == before


def test_second_run_on_a_broker_and_second_board_with_an_id_are_refused(field):
    devices = field.devices()
    coordinator = field.coordinator(quorum=1, rounds=10_000)
    field.wait_for_round(1)
    second_run, same_state = field.coordinator(out="other"), field.device("s01")
    twin = field.device("s02", "--state", "twin")
    assert "another run is using sf/" in second_run.finish(1)
    assert "another device is running in s01" in same_state.finish(1)
    assert "another board is already using the id s02" in twin.finish(1)
    field.wait_for_round(field.query("SELECT max(number) FROM rounds") + 3)
    assert "two boards use the id s02" in coordinator.output
    assert devices["s02"].process.poll() is None


def test_run_without_a_quorum_ends_with_the_reason(field):
    devices = field.devices("s01")
    coordinator = field.coordinator(wait_for=1, rounds=10_000, silence=1, wait_limit=2)
    field.wait_for_round(1)
    devices["s01"].kill()
    last = coordinator.finish(1).splitlines()[-1]
    assert "0 of 1 devices answered and 1 must (s01: it disconnected); continue with --resume" in last


def test_hung_board_costs_one_deadline(field):
    field.devices("s01", "s02")
    field.odd_devices("synthetic", "hung")
    coordinator = field.coordinator(recipe="fedavg", wait_for=3, rounds=30, deadline=4, silence=3)
    assert "going on without hung: no reply within the deadline of 4 s" in coordinator.finish()
    lost = [entry.task for entry in entries_of(field.folder / "run") if entry.outcome == "lost"]
    assert lost == ["Moments"]
    assert field.audited_report()["missing_devices"] == ["hung"]


@pytest.mark.long
def test_slow_board_is_given_the_time_that_it_has_shown_it_needs(field):
    field.devices("s01", "s02")
    field.odd_devices("synthetic", "slow")
    output = field.coordinator(
        recipe="fedavg", wait_for=3, rounds=1, deadline=2, silence=3, epochs=1
    ).finish()
    assert "going on without slow: no reply within the deadline of 2 s" in output
    # Its fine-tuning takes just as long, and is waited for at the first attempt.
    tuned = [
        entry
        for entry in entries_of(field.folder / "run")
        if (entry.device, entry.task) == ("slow", "FineTune")
    ]
    assert [entry.outcome for entry in tuned] == ["answered"]
    # A coordinator that starts anew still knows it.
    output = field.coordinator(
        "--resume", recipe="fedavg", wait_for=3, rounds=2, deadline=2, silence=3, epochs=1
    ).finish()
    assert "round 2/2" in output
    assert "going on without" not in output
