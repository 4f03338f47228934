"""Chooses what this machine can time, and prints each row as it is measured."""

import contextlib
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from sparsefleet.bench.start_up import start_up_rows
from sparsefleet.bench.table import HEADER, Row
from sparsefleet.errors import UsageError, has_extra

FLOWER = "flwr[simulation]==1.47.0"
_INSTALL_FLOWER = f'python3.14 -m venv ~/flower && ~/flower/bin/pip install "{FLOWER}" torch'
_FLEET_PARTS = ("run", "round", "device")
_BURSTS_PER_REPEAT = 5


def bench(
    parts: Collection[str], data: str, devices: int | None, rounds: int, repeats: int, flower: str | None
) -> None:
    """With no `parts`, all that this machine can time."""
    fleet_parts = [part for part in _FLEET_PARTS if part in parts or not parts]
    obstacle = _obstacle() if fleet_parts else None
    if obstacle and (parts or flower):
        raise UsageError(f"timing a fleet {obstacle}")
    rows: dict[str, Callable[[], Iterator[Row]]] = {"start": start_up_rows, "step": lambda: _steps(repeats)}
    about = f"{platform.machine()}, Python {platform.python_version()}"
    with contextlib.ExitStack() as stack:
        if fleet_parts and not obstacle:
            from replay.sources import load_dataset
            from sparsefleet.bench import comparisons
            from sparsefleet.bench.work import cores, prepare

            python, version = _checked_flower(flower) if flower else (None, None)
            dataset = load_dataset(data, devices=devices)
            work = prepare(dataset, Path(stack.enter_context(tempfile.TemporaryDirectory())), rounds, python)
            about += f", {cores()} cores{f', Flower {version}' if version else ''}; {dataset.description}"
            rows["device"] = lambda: comparisons.device_rows(work)
            rows["run"] = lambda: comparisons.whole_run_rows(work, repeats)
            rows["round"] = lambda: comparisons.empty_round_rows(work)
        print(
            f"{about}. Medians; a step's peer is torch eager, and any other is Flower.\n\n{HEADER}",
            flush=True,
        )
        for part, measure in rows.items():
            for row in measure() if part in parts or not parts else ():
                print(row, flush=True)
    if obstacle:
        print(f"\nTiming a fleet {obstacle}.")
    elif fleet_parts and not flower:
        print(f"\nFor Flower's figures, add --flower-python ~/flower/bin/python after:\n  {_INSTALL_FLOWER}")


def _steps(repeats: int) -> Iterator[Row]:
    from sparsefleet.bench.steps import step_rows  # a 32-bit board has no onnxruntime

    return step_rows(_BURSTS_PER_REPEAT * repeats)


def _obstacle() -> str | None:
    if sys.platform != "linux":
        return "needs Linux"
    return None if has_extra("coordinator") else 'needs the coordinator extra: pip install ".[coordinator]"'


def _checked_flower(python: str) -> tuple[str, str]:
    """The interpreter's whole path, and its Flower's version. Nothing of Flower runs outside the sandbox."""
    from sparsefleet.bench.sandbox import can_isolate

    found = shutil.which(Path(python).expanduser())
    script = "from importlib.metadata import version as v; v('ray'), v('torch'); print(v('flwr'))"
    asked = found and subprocess.run([found, "-c", script], capture_output=True, text=True, errors="replace")
    if not found or not asked or asked.returncode or not Path(found).with_name("flwr").exists():
        raise UsageError(
            f"{python} is not the Python of an environment with Flower, Ray and torch: {_INSTALL_FLOWER}"
        )
    if not can_isolate():
        raise UsageError(
            "Flower is run only where it can reach nothing but loopback, which needs the programs "
            "unshare and ip, and a system that lets this user make namespaces"
        )
    return str(Path(found).absolute()), asked.stdout.strip()  # resolving would leave the environment
