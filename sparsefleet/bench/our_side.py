"""sparsefleet's side of each trial, through the command line as a user runs it."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import msgspec

from coordinator.errors import RunError
from coordinator.report import FILE_NAME, Report
from replay.shard_folder import SHARD_SUFFIX, TASK_FILE
from sparsefleet.bench.memory import peak_megabytes
from sparsefleet.bench.programs import Program, free_ports
from sparsefleet.bench.sandbox import Figures
from sparsefleet.bench.work import RECIPE, SETTINGS, Work

_JOINED = "joined run"
_RUN = "run"
_PATIENCE_SECONDS = 120  # all devices start at once, on few cores


def our_whole_run(work: Work, folder: Path) -> Figures:
    seconds = _start(folder, "simulate", "--data", work.shards, *_run_options(work)).seconds_until_exit()
    accuracy = _report(work, folder).accuracy
    assert accuracy
    return {"seconds": [seconds], "accuracy": [accuracy.mean]}


def our_empty_rounds(work: Work, folder: Path) -> Figures:
    """No task returns a model untouched, so each device takes one step, on one window."""
    (port,) = free_ports(1)
    brief = msgspec.structs.replace(work, epochs=1)
    coordinator = _coordinator(brief, folder, "--port", port)
    for device in [
        _device(folder, work.token_shards, name, *_plain_link(name, port)) for name in work.devices
    ]:
        device.seconds_until(_JOINED)
    # From one round's end to the next, which takes in the commit to disk between them.
    ends = [
        coordinator.seconds_until(f"{number}/{work.rounds}  training") for number in range(1, work.rounds + 1)
    ]
    coordinator.seconds_until_exit()
    payload = _report(work, folder).bytes.weight_values / work.rounds
    return {"seconds": [end - start for start, end in pairwise(ends)], "megabytes": [payload / 2**20]}


def our_devices(work: Work, folder: Path) -> Figures:
    (port,) = free_ports(1)
    coordinator = _coordinator(work, folder, "--port", port)
    links = {name: _plain_link(name, port) for name in work.devices}
    return _join_and_train(work, folder, coordinator, links)


def our_enrolled_devices(work: Work, folder: Path) -> Figures:
    """Each has a fleet's bundle, and reaches Mosquitto over TLS."""
    (port,) = free_ports(1)
    _start(folder, "fleet", "init", "--host", "127.0.0.1", "--port", port).seconds_until_exit()
    _start(folder, "fleet", "add", *work.devices).seconds_until_exit()
    _start(folder, "fleet", "serve").seconds_until("serving")
    coordinator = _coordinator(work, folder, "--fleet", "fleet")
    links = {name: ["--bundle", f"fleet/bundles/{name}.bundle"] for name in work.devices}
    return _join_and_train(work, folder, coordinator, links)


def _join_and_train(work: Work, folder: Path, coordinator: Program, links: dict[str, list[str]]) -> Figures:
    devices, seconds = [], []
    for name, link in links.items():
        devices.append(_device(folder, work.shards, name, *link))
        seconds.append(devices[-1].seconds_until(_JOINED))
    with peak_megabytes([device.process.pid for device in devices]) as peaks:
        coordinator.seconds_until_exit()
    _report(work, folder)
    # The first had to wait for the coordinator to start.
    return {"seconds": seconds[1:], "megabytes": peaks}


def _start(folder: Path, *arguments: object) -> Program:
    settings = {"PYTHONPATH": str(Path(__file__).parents[2])}  # this very copy of the program
    settings["XDG_CACHE_HOME"] = str(folder)  # and a first run, which has its network to compile
    return Program(sys.executable, "-m", "sparsefleet", *arguments, folder=folder, settings=settings)


def _coordinator(work: Work, folder: Path, *link: object) -> Program:
    fleet = ["--task", work.shards / TASK_FILE, "--wait-for", len(work.devices)]
    coordinator = _start(folder, "coordinator", *fleet, *link, *_run_options(work))
    coordinator.seconds_until("waiting for")
    return coordinator


def _device(folder: Path, shards: Path, name: str, *link: str) -> Program:
    own = ["--data", shards / f"{name}{SHARD_SUFFIX}", "--state", f"state/{name}"]
    return _start(folder, "device", *link, *own, "--patience", _PATIENCE_SECONDS)


def _plain_link(name: str, port: int) -> list[str]:
    return ["--id", name, "--broker", f"mqtt://127.0.0.1:{port}"]


def _run_options(work: Work) -> list[str]:
    settings = SETTINGS | {"rounds": work.rounds, "cohort": work.cohort, "epochs": work.epochs, "quorum": 1}
    overrides = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    return ["--out", _RUN, "--recipe", RECIPE, *overrides]


def _report(work: Work, folder: Path) -> Report:
    """A run that did less than its work would flatter us."""
    report = msgspec.json.decode((folder / _RUN / FILE_NAME).read_bytes(), type=Report)
    answers = sum(len(one.notes["clusters"][0]["devices"]) for one in report.rounds)
    if answers != work.rounds * work.cohort or report.missing_devices:
        raise RunError(f"devices left the run, which has {answers} of {work.rounds * work.cohort} updates")
    return report
