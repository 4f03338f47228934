"""The installers in this process, with pip and systemctl replaced. test_over_ssh.py runs the real pip."""

import importlib
import io
import itertools
import os
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.deploy.conftest import stub_wheel
from tests.security.conftest import make_fleet

FIRST = ("--wheels", "wheels", "--bundle", "fleet/bundles/a.bundle", "--profile", "pi-4")


class Installer:
    def __init__(self, monkeypatch):
        self._monkeypatch, self.built = monkeypatch, []
        self.services, self.releases = map(importlib.import_module, ("services", "releases"))
        monkeypatch.setattr(self.releases, "_build", self._build)
        monkeypatch.setattr(os, "sync", lambda: None)
        monkeypatch.setattr("fcntl.flock", lambda *_: None)  # a real one holds its lock until it exits

    def _build(self, release, wheels):
        release.mkdir(parents=True)
        if "broken" in wheels:
            raise self.services.InstallError("pip failed")
        self.built.append(set(wheels))

    def __call__(self, *arguments, module="install"):
        self._monkeypatch.setattr(sys, "argv", ["install", *map(str, arguments)])
        importlib.import_module(module).install()


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "hardware")
    monkeypatch.chdir(tmp_path)
    make_fleet(tmp_path / "fleet", "a", "b")
    for project in ("sparsefleet", "onnxruntime"):
        stub_wheel(tmp_path / "wheels", project, "1")
    return Installer(monkeypatch)


def test_an_upgrade_keeps_the_state_and_a_failed_one_keeps_the_program(install, tmp_path, capsys):
    root = tmp_path / "board"
    install("--prefix", root, *FIRST)
    for kept in ("state/model", "data/own.shard", "local.env"):
        (root / kept).write_text("mine")
    install("--prefix", root, *FIRST)
    assert "up to date" in capsys.readouterr().out
    assert len(install.built) == 1

    first = (root / "venv").resolve()
    broken = stub_wheel(tmp_path / "wheels", "broken", "1")
    with pytest.raises(install.services.InstallError, match="pip failed"):
        install("--prefix", root, "--wheels", "wheels")
    assert [(root / "venv").resolve()] == [first] == list((root / "releases").iterdir())

    broken.unlink()
    stub_wheel(tmp_path / "wheels", "onnxruntime-gpu", "1")
    install("--prefix", root, "--wheels", "wheels")
    assert (root / "venv").resolve() != first
    assert install.built[-1] == {"sparsefleet", "onnxruntime_gpu"}
    assert {(root / kept).read_text() for kept in ("state/model", "data/own.shard", "local.env")} == {"mine"}

    with pytest.raises(install.services.InstallError, match="this board is a, and the bundle is for b"):
        install("--prefix", root, "--bundle", "fleet/bundles/b.bundle")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (FIRST[2:], "needs --wheels"),
        ((*FIRST, "--bundle", "fleet/fleet.json"), "is not a bundle"),
        ((*FIRST, "--wheels", "fleet"), "has no sparsefleet wheel"),
        ((*FIRST, "--data", "../x", "fleet/fleet.json"), "data set name"),
        ((*FIRST, "--data", "x", "missing"), "not a shard file"),
    ],
)
def test_bad_input_changes_nothing(install, tmp_path, arguments, complaint):
    with pytest.raises(install.services.InstallError, match=complaint):
        install("--prefix", "board", *arguments)
    assert not (tmp_path / "board").exists()


def test_a_32_bit_system_gets_tflite_and_no_device(install, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(install.releases, "can_train", lambda: False)
    stub_wheel(tmp_path / "wheels", "tflite-runtime", "2")
    install("--prefix", "board", "--wheels", "wheels", "--profile", "pi-4")
    assert "Training needs a 64-bit one" in capsys.readouterr().out
    assert install.built == [{"sparsefleet", "tflite_runtime"}]
    assert [path.name for path in (tmp_path / "board/bin").iterdir()] == ["sparsefleet"]


def test_a_32_bit_system_is_told_which_packages_it_lacks(install, tmp_path, monkeypatch):
    monkeypatch.setattr(install.releases, "can_train", lambda: False)
    monkeypatch.setattr(install.releases, "find_spec", lambda _: None)
    monkeypatch.setenv("PATH", "")
    stub_wheel(tmp_path / "wheels", "tflite-runtime", "2")
    (tmp_path / "wheels/msgspec-1.tar.gz").touch()
    with pytest.raises(install.services.InstallError, match="apt install python3-numpy gcc"):
        install("--prefix", "board", "--wheels", "wheels", "--profile", "pi-4")
    assert not (tmp_path / "board").exists()


def test_the_three_units_are_enabled_and_pass_systemds_check(install, tmp_path, monkeypatch, program):
    board, units, calls = importlib.import_module("install"), tmp_path / "units", []
    monkeypatch.setattr(board, "SYSTEM_ROOT", tmp_path / "board")
    monkeypatch.setattr(board, "_COMMAND", tmp_path / "command")
    monkeypatch.setattr(install.services, "SYSTEM_UNITS", units)
    monkeypatch.setattr(install.services, "require_systemd", lambda _: None)
    monkeypatch.setattr(install.services, "run", lambda *command: calls.append(" ".join(command[1:])))
    (tmp_path / "board/state").mkdir(parents=True)  # whose owner runs the service, so no user is made
    install(*FIRST)
    install(*FIRST)
    command = Path(sys.executable).with_name("sparsefleet")
    install("--program", command, "--task", "synthetic", "--out", "runs/a", module="install_host")

    device = [call.split()[0] for call in calls if "device" in call]
    assert device == ["enable", "restart", "enable", "start"]
    names = [f"sparsefleet-{role}.service" for role in ("device", "broker", "coordinator")]
    for name in names:
        assert f"enable {name}" in calls
        assert {"WantedBy=multi-user.target", "ProtectSystem=strict"} <= set(
            (units / name).read_text().split()
        )
    verify = [program("systemd-analyze"), "verify", *(units / name for name in names)]
    checked = subprocess.run(verify, capture_output=True, text=True)
    assert checked.returncode == 0
    assert "sparsefleet" not in checked.stderr  # an unknown key is only a warning


def test_the_service_pipes_a_sensor_into_the_device(install, tmp_path):
    install("--prefix", "board", *FIRST)
    (tmp_path / "board/bin/sparsefleet").write_text('#!/bin/sh\necho "$@"; cat\n')
    (tmp_path / "board/local.env").write_text('SPARSEFLEET_THREADS=1\nSPARSEFLEET_SENSOR="echo 1,2,3"\n')
    output = subprocess.check_output(["board/bin/run-device"], text=True).replace(f"{tmp_path}/board/", "")
    options = "--bundle board.bundle --library data --state state --threads 1 --memory 512 --live"
    assert output == f"device {options}\n1,2,3\n"


def test_the_imu_example_converts_counts_to_units():
    class Bus(io.BytesIO):
        def read(self, _):
            return struct.pack(">7h", 0, -2048, 4096, 999, 0, 0, 5904)

    lines = runpy.run_path(ROOT / "hardware/examples/mpu6050.py")["lines"]
    header, sample = itertools.islice(lines(Bus(), 50), 2)
    row = dict(zip(header.split(","), map(float, sample.split(",")), strict=True))
    assert (row["acc_y (g)"], row["acc_z (g)"], row["gyro_z (rad/s)"]) == (-0.5, 1, 3.1416)
