"""Flower's side of each trial: `flwr run` of the app in flower_app/, in Flower's own environment."""

import os
import shutil
import time
from pathlib import Path

import msgspec
import tomli_w

from sparsefleet.bench.memory import peak_megabytes
from sparsefleet.bench.programs import Program, free_ports
from sparsefleet.bench.sandbox import Figures
from sparsefleet.bench.work import Work, cores

APP = Path(__file__).with_name("flower_app")
_JOINED = "SuperNode ID"
_LONGEST_POLL_SECONDS = 60  # that Flower allows
_SETTLING_SECONDS = 2  # a SuperNode has joined while its SuperExec is still starting


def flower_whole_run(work: Work, folder: Path) -> Figures:
    """The SuperLink is up before the clock starts, as Flower leaves it between runs."""
    flower = _Flower(work, folder, simulation=True)
    # By default a client takes two cores, and half as many would train at once.
    size = f"num-supernodes={len(work.devices)} client-resources-num-cpus=1 init-args-num-cpus={cores()}"
    seconds, result = flower.run("--federation-config", size, trains=True)
    training = result["training_seconds"][0] / min(cores(), work.cohort)
    return {"seconds": [seconds], "accuracy": result["accuracy"], "training": [training]}


def flower_empty_rounds(work: Work, folder: Path) -> Figures:
    """The clients do not even import torch."""
    flower = _Flower(work, folder, simulation=False)
    numbers = range(len(work.devices))
    for first in numbers[:: cores()]:  # a few at a time, so that they do not all poll at the same moment
        for node in [flower.start_node(number) for number in numbers[first : first + cores()]]:
            node.seconds_until(_JOINED)
    _, result = flower.run(trains=False)
    return {"seconds": result["round_seconds"][1:], "megabytes": [result["bytes"][0] / work.rounds / 2**20]}


def flower_devices(work: Work, folder: Path) -> Figures:
    flower, nodes, seconds = _Flower(work, folder, simulation=False), [], []
    for number in range(len(work.devices)):
        nodes.append(flower.start_node(number))
        seconds.append(nodes[-1].seconds_until(_JOINED))
        time.sleep(_SETTLING_SECONDS)
    with peak_megabytes([node.process.pid for node in nodes]) as peaks:
        flower.run(trains=True)
    return {"seconds": seconds[1:], "megabytes": peaks}


def flower_settings(python: str, folder: Path) -> dict[str, str]:
    """Nothing is reported to its makers, looked up or installed, and all that it writes is in the folder."""
    return {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "FLWR_HOME": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_TMPDIR": str(folder),
        "OMP_NUM_THREADS": "1",  # as many clients as cores train at once
        "PATH": os.pathsep.join([str(Path(python).parent), *os.get_exec_path()]),  # it starts its own parts
        "no_proxy": "*",
        "PYTHONPATH": "",
        "PYTHONUNBUFFERED": "1",
    }


class _Flower:
    """A SuperLink with its state in memory, which is its quickest."""

    def __init__(self, work: Work, folder: Path, *, simulation: bool) -> None:
        assert work.flower_python
        self._work, self._folder = work, folder
        self._settings = flower_settings(work.flower_python, folder)
        port, *self._node_ports = free_ports(1 + len(work.devices))
        self._address = f"127.0.0.1:{port}"
        links = {"default": "bench", "bench": {"address": self._address, "insecure": True}}
        (folder / "config.toml").write_text(tomli_w.dumps({"superlink": links}))
        mode = ["--simulation"] if simulation else []
        self._start("flower-superlink", "--insecure", "--port", port, *mode).seconds_until(
            "Starting Flower SuperExec"
        )

    def start_node(self, number: int) -> Program:
        """Flower fails a task whose process takes 30 s to start, as it may if many start on one core.

        So the more nodes there are, the less often each looks for tasks; the cores still stay busy.
        """
        seconds = min(max(len(self._work.devices) // cores(), 1), _LONGEST_POLL_SECONDS)
        own = ["--port", self._node_ports[number], "--node-config", f"partition-id={number}"]
        command = ["flower-supernode", "--insecure", "--superlink", self._address, *own]
        return self._start(*command, FLWR_SUPEREXEC_TASK_POLL_INTERVAL=str(seconds))

    def run(self, *options: str, trains: bool) -> tuple[float, Figures]:
        result, app = self._folder / "result.json", self._folder / "app"
        shutil.copytree(APP, app / APP.name, ignore=shutil.ignore_patterns("__pycache__"))
        (app / "pyproject.toml").write_text(tomli_w.dumps(_project(self._work, result, trains)))
        run = self._start("flwr", "run", app, "--stream", *options)
        seconds = run.seconds_until_exit()
        if not result.exists():
            raise run.failure("ended without a result")
        return seconds, msgspec.json.decode(result.read_bytes(), type=Figures)

    def _start(self, *command: object, **settings: str) -> Program:
        return Program(*command, folder=self._folder, settings=self._settings | settings)


def _project(work: Work, result: Path, trains: bool) -> dict[str, object]:
    keys = ("rounds", "cohort", "epochs", "batch", "rate", "channels", "window", "classes")
    config = {key: getattr(work, key) for key in keys}
    config |= {
        "devices": len(work.devices),
        "data": str(work.arrays),
        "result": str(result),
        "trains": trains,
    }
    client = "client" if trains else "echo_client"
    components = {"serverapp": f"{APP.name}.server:app", "clientapp": f"{APP.name}.{client}:app"}
    return {
        "project": {"name": "peer", "version": "1.0.0", "description": "FedAvg", "license": "MIT"},
        "tool": {"flwr": {"app": {"publisher": "sparsefleet", "components": components, "config": config}}},
    }
