"""Boards whose bundles require secure aggregation, and the fleet that certifies them."""

import base64
import random
import subprocess
import sys
import typing

import msgspec
import pytest

from coordinator.audit import audit
from coordinator.enrolment.folder import FleetFolder
from coordinator.errors import RunError
from edge_client.device import Device
from edge_client.secure.policy import Policy
from edge_client.state import StateFolder
from sparsefleet import worker
from tests.secure.test_sums import assert_right
from tests.security.conftest import bundle_of, serve  # noqa: F401
from tests.security.test_commands import contents, in_process
from tests.support.brokers import free_port
from tests.support.commands import sets
from tests.support.runs import SMALL, report_of
from wire import tasks
from wire.errors import ProtocolError
from wire.messages import Choose, Work
from wire.secure.identity import OPEN_AUTHORITY, issue
from wire.secure.messages import Confirm, Confirmed, Deal, Dealt, MaskInput, Shares, Unmask


def enrol(monkeypatch, minimum, stranger=None):
    def device(shard, state, learners):
        credentials = issue(OPEN_AUTHORITY if shard.name == stranger else bytes(32), shard.name)
        policy = Policy(credentials, minimum)
        return Device(
            shard.name, lambda *_: shard, StateFolder(state / shard.name), simulated=True, policy=policy
        )

    monkeypatch.setattr(worker, "simulated_device", device)


def test_every_task_that_tells_of_the_training_data_is_refused_in_the_clear():
    answered = set()
    for kind in typing.get_args(tasks.DeviceTask):
        task = kind(*[None] * len(kind.__struct_fields__))
        Policy().check(Work(1, 0, 0, task, [b"a model!"], [], False))
        for request in (Work, Choose):
            try:
                Policy(minimum=3).check(request(1, 0, 0, task, [b"a model!"], [], False))
                answered.add((request, kind))
            except ProtocolError:
                pass
    scores_or_nothing = (tasks.Evaluate, tasks.TrainAlone, tasks.FineTune, tasks.Correct)
    assert answered == {(Choose, tasks.Losses), *((Work, kind) for kind in scores_or_nothing)}


def test_a_plain_run_and_a_smaller_minimum_are_refused_by_the_boards(watch, monkeypatch, tmp_path):
    enrol(monkeypatch, minimum=4)
    with pytest.raises(RunError, match="requires secure aggregation: run with --set secure_aggregation=true"):
        watch.run(devices=4, secure_aggregation=False)
    watch.folder = tmp_path / "second"
    with pytest.raises(RunError, match="only in sums of 4 devices or more"):
        watch.run(devices=4)
    assert not watch.inputs and not any(getattr(answer, "vector", b"") for _, _, answer in watch.messages)
    watch.folder = tmp_path / "third"
    assert watch.run(devices=4, secure_minimum=4, rounds=1).secure.failed == 0


def test_a_device_that_the_fleet_never_enrolled_cannot_fill_a_sum(watch, monkeypatch):
    enrol(monkeypatch, minimum=3, stranger="s03")
    with pytest.raises(RunError, match="is not that of an enrolled board"):
        watch.run(devices=3, scaling="pooled")
    assert not watch.inputs


@pytest.mark.long
def test_a_changed_message_is_refused_or_costs_one_sum_and_crashes_nothing(watch, monkeypatch):
    """One byte of every seventh secure message changes on its way, in either direction."""
    draw, undisturbed = random.Random(0), watch.answer

    def changed(message, kinds):
        if not isinstance(message, kinds) or draw.randrange(7):
            return message
        raw = bytearray(msgspec.msgpack.encode(message))
        raw[-draw.randint(1, min(len(raw), draw.choice([16, 100, 1000])))] = draw.randrange(256)
        try:
            return msgspec.msgpack.decode(raw, type=kinds)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return message

    def answer(real, device, session, exchange, request):
        request = changed(request, Deal | MaskInput | Confirm | Unmask)
        return changed(undisturbed(real, device, session, exchange, request), Dealt | Confirmed | Shares)

    watch.answer = answer
    for limit in ("_MOST_ROUNDS_FAILED", "_MOST_SUMS_REFUSED"):
        monkeypatch.setattr(f"coordinator.secure.aggregator.{limit}", 1000)
    report = watch.run(devices=5, rounds=300, scaling="none", width=2, batch=64)
    assert report.secure.failed > 20 and report.secure.sums > 20 and not audit(watch.folder).problems
    for unmasked in watch.of("Train"):
        assert_right(unmasked, report.devices)


def test_a_plain_board_does_not_load_cryptography():
    code = "import sys, edge_client.agent, wire.bundle; sys.exit('cryptography' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_bundles_carry_the_minimum_and_a_delegated_copy_cannot_pose_as_a_board(tmp_path):
    folder, copy = FleetFolder(tmp_path / "fleet"), FleetFolder(tmp_path / "copy")
    in_process("fleet", "init", "--fleet", folder.path, "--host", "localhost", "--secure-minimum", 4)
    in_process("fleet", "add", "--fleet", folder.path, "a", "b")
    in_process("fleet", "add", "--fleet", folder.path, "c", "--secure-minimum", 0)
    before = bundle_of(folder, "a")
    in_process("fleet", "renew", "--fleet", folder.path, "a")
    in_process("fleet", "renew", "--fleet", folder.path, "b", "--secure-minimum", 7)
    bundles = [bundle_of(folder, name) for name in "abc"]
    assert [bundle.secure_minimum for bundle in bundles] == [4, 7, 0]
    assert len({bundle.credentials.key for bundle in [before, *bundles]}) == 4
    with pytest.raises(SystemExit):
        in_process("fleet", "add", "--fleet", folder.path, "d", "--secure-minimum", 2)

    in_process("fleet", "delegate", "--fleet", folder.path, copy.path)
    secrets = [
        base64.b64encode(key) for key in (folder.current().signing_key, *(b.credentials.key for b in bundles))
    ]
    for place, held in ((folder, True), (copy, False)):
        everything = b"".join(contents(place.path).values())
        assert [secret in everything for secret in secrets] == [held] * 4
    with pytest.raises(RunError, match="cannot enrol boards"):
        in_process("fleet", "add", "--fleet", copy.path, "invented")
    with pytest.raises(RunError, match="not a delegated copy"):
        in_process("fleet", "delegate", "--fleet", copy.path, folder.path)
    in_process("fleet", "revoke", "--fleet", folder.path, "c")
    in_process("fleet", "delegate", "--fleet", folder.path, copy.path)
    assert list(copy.current().boards) == ["a", "b"] and copy.key_of("a") == bundles[0].key


@pytest.mark.long
def test_real_boards_on_a_delegated_fleet_outlast_killed_processes(sparsefleet, tmp_path, serve):  # noqa: F811
    def board(name):
        where = ["--data", "synthetic", "--state", name]
        return sparsefleet.start("device", "--bundle", f"fleet/bundles/{name}.bundle", *where)

    def coordinator(out, *options):
        settings = SMALL | {
            "rounds": 8,
            "cohort": 0,
            "quorum": 1,
            "secure_aggregation": "true",
            "curve_steps": 1,
        }
        what = ["--task", "synthetic", "--recipe", "ca-afp-cov", *sets(**settings)]
        return sparsefleet.start("coordinator", "--fleet", "copy", "--out", out, *what, *options)

    names = ["s01", "s02", "s03", "s04"]
    sparsefleet("fleet", "init", "--host", "localhost", "--port", free_port(), "--secure-minimum", 3)
    sparsefleet("fleet", "add", *names)
    sparsefleet("fleet", "delegate", "copy")
    serve(FleetFolder(tmp_path / "copy"))
    boards = {name: board(name) for name in names}
    coordinator("calm").finish()

    first = coordinator("rough")
    first.wait_for_output("round 1/8")
    boards["s02"].kill()
    board("s02")
    first.wait_for_output("round 3/8")
    first.kill()
    second = coordinator("rough", "--resume")
    second.wait_for_output("round 5/8")
    boards["s03"].kill()
    board("s03")
    second.finish()
    assert "The ledger reconciles." in sparsefleet("audit", "rough")
    assert report_of(tmp_path / "rough")["model_sha256"] == report_of(tmp_path / "calm")["model_sha256"]
