"""Runs the Flower peer on the windows that sparsefleet's devices train on. Linux only.

Flower needs an environment of its own, as docs/speed.md says. It runs with its telemetry and Ray's off, in a
network namespace that has only loopback.
"""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from replay.sources import load_dataset
from sparsefleet.bench.flower_side import APP, flower_settings
from sparsefleet.bench.sandbox import ISOLATED
from sparsefleet.bench.work import write_arrays

_HERE = Path(__file__).parent
_LONGEST_SECONDS = 1800


@dataclass(frozen=True)
class Round:
    seconds: float
    bytes: int
    accuracy: float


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
    with tempfile.TemporaryDirectory() as scratch:
        folder = f"{scratch}/arrays"
        shards = write_arrays(dataset, Path(folder), "paper", 42)
        options = {"devices": len(shards), "cohort": cohort, "rounds": rounds, "epochs": epochs}
        options |= {"cores": cores, "shares": shares, "threshold": threshold}
        command = [python, str(_HERE / "peer.py"), folder, *(f"--{key}={n}" for key, n in options.items())]
        command += ["--shape", *map(str, (len(task.channels), task.window, len(task.labels)))]
        settings = flower_settings(python, Path(scratch)) | {"PYTHONPATH": str(APP)}
        done = subprocess.run(
            [*ISOLATED, *command],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=_LONGEST_SECONDS,
        )
        if done.returncode or not (result := Path(folder, "rounds.json")).exists():
            raise SystemExit(f"Flower failed:\n{done.stderr[-4000:]}")
        return [Round(**one) for one in json.loads(result.read_text())]
