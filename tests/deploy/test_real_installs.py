"""Boards with real wheels, which need a package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT, find_python, unavailable
from tests.security.conftest import make_fleet
from tests.support.commands import sets
from tests.support.runs import SMALL, report_of

pytestmark = pytest.mark.long

CAP_MB = 256


def test_boards_on_python_3_10_and_3_13_train_the_paper_cnn_under_a_memory_cap(
    sparsefleet, tmp_path, sshd, serve, program
):
    boards = {"s01": "3.10", "s02": "3.13"}
    serve(make_fleet(tmp_path / "fleet", *boards))
    sparsefleet("data", "split", "synthetic", "--devices", 2, "--out", "walks")
    inventory = f'host = "127.0.0.1"\nport = {sshd}\nssh_config = "ssh_config"\nshard = "walks"\n'
    inventory += 'profile = "pi-zero-2w"\n'
    for name, version in boards.items():
        inventory += f'[boards.{name}]\nprefix = "{tmp_path / name}"\npython = "{find_python(version)}"\n'
    (tmp_path / "inventory.toml").write_text(inventory)
    output = sparsefleet.start("fleet", "deploy").finish(seconds=900)
    for name, version in boards.items():
        assert f"{name}: ok     system       Python {version}." in output

    # On all that the process may write, from its start. Its resident size, with code, is checked below.
    capped = [program("prlimit"), f"--data={CAP_MB * 10**6}"]
    # The profile's threads are kept. numpy's follow the cores, so they are set to a Pi's.
    environment = os.environ | {"OMP_NUM_THREADS": "4"}
    devices = [
        sparsefleet.start(program=[*capped, f"{name}/bin/run-device"], env=environment) for name in boards
    ]
    settings = sets(**SMALL | {"width": 64, "rounds": 2, "cohort": 2, "quorum": 1})
    what = ["--task", "walks/task.toml", "--recipe", "fedavg", *settings]
    sparsefleet("coordinator", "--fleet", "fleet", *what, "--out", "run")
    assert report_of(tmp_path / "run")["rounds_completed"] == 2
    assert "The ledger reconciles." in sparsefleet("audit", "run")
    for version, device in zip(boards.values(), devices, strict=True):
        assert "training on CPUExecutionProvider" in device.output
        status = Path(f"/proc/{device.process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        print(f"\nPython {version}: {peak:.0f} MB resident at the peak")
        assert peak < CAP_MB

    assert "is up to date" in sparsefleet("fleet", "deploy", "s01")
    sparsefleet("fleet", "collect", "--replay", "walks")
    for name in boards:
        results = tmp_path / "collected" / name / "results"
        assert (results / "replay-walks.csv").read_text().count("\n") > 1
        assert "accuracy" in (results / "replay-walks.txt").read_text().lower()


def test_an_emulated_aarch64_board_serves_a_run_beside_native_devices(tmp_path, program):
    for needed in ("qemu-aarch64-static", "mmdebstrap", "mosquitto"):
        program(needed)
    output = subprocess.check_output([ROOT / "tests/deploy/emulated_run.sh", tmp_path], text=True)
    assert "The ledger reconciles." in output
    assert "The emulated aarch64 board served the run." in output


def test_an_emulated_32_bit_board_installs_and_replays_through_tflite(tmp_path, program):
    for needed in ("qemu-arm-static", "mmdebstrap"):
        program(needed)
    output = subprocess.check_output([ROOT / "tests/deploy/emulated_32_bit.sh", tmp_path], text=True)
    assert "The emulated 32-bit board replayed through TFLite." in output


def test_the_units_serve_a_run_under_systemd_across_a_reboot(program):
    for needed in ("systemd-nspawn", "mmdebstrap"):
        program(needed)
    if os.geteuid() != 0 or sys.base_prefix == "/usr":
        unavailable("needs root, and a Python with a folder of its own")
    output = subprocess.check_output([ROOT / "tests/deploy/booted_run.sh"], text=True)
    assert "The ledger reconciles." in output
    assert "The three units served the run, across a reboot and a kill." in output
