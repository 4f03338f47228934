"""Runs the Flower peer on the windows that sparsefleet's devices train on. Linux only.

Flower needs an environment of its own:

    python3 -m venv ~/flower && ~/flower/bin/pip install -r benchmarks/flower/requirements.txt

It runs with its telemetry and Ray's off, in a network namespace that has only loopback.
"""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from replay.sources import load_dataset
from replay.splits import split

_HERE = Path(__file__).parent
_LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_LONGEST_SECONDS = 1800


@dataclass(frozen=True)
class Round:
    seconds: float
    bytes: int
    loss: float


def run_flower(
    python: str,
    data: str,
    *,
    cohort: int,
    rounds: int,
    epochs: int,
    cores: int,
    shares: int = 0,
    threshold: int = 0,
) -> list[Round]:
    """FedAvg on the dense paper CNN, under the paper split. With `shares` it runs under SecAgg+."""
    dataset = load_dataset(data)
    task = dataset.task
    with tempfile.TemporaryDirectory() as folder:
        for number, shard in enumerate(dataset.shards):
            train = split(shard, task, "paper", 42, False).train
            np.savez(f"{folder}/{number}.npz", x=train.x, y=train.y)
        options = {"devices": len(dataset.shards), "cohort": cohort, "rounds": rounds, "epochs": epochs}
        options |= {"cores": cores, "shares": shares, "threshold": threshold}
        command = [python, str(_HERE / "peer.py"), folder, *(f"--{key}={n}" for key, n in options.items())]
        command += ["--shape", *map(str, (len(task.channels), task.window, len(task.labels)))]
        settings = {
            "FLWR_TELEMETRY_ENABLED": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "FLWR_HOME": folder,
            "RAY_TMPDIR": folder,
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(_HERE),
        }
        done = subprocess.run(
            [*_LOOPBACK_ONLY, *command],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=_LONGEST_SECONDS,
        )
        if done.returncode or not (result := Path(folder, "rounds.json")).exists():
            raise SystemExit(f"Flower failed:\n{done.stderr[-4000:]}")
        return [Round(**one) for one in json.loads(result.read_text())]
