"""Times every command on synthetic inputs of three sizes: python -m benchmarks.commands.

Prints the table of docs/timings.md. Each figure is one run of a new process, start-up included.
"""

import argparse
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.command_cases import Case, Process, Size, cases, wait_for

SMALL = Size(devices=4, samples=40_000, rounds=6, trainings=18)
USUAL = Size(devices=30, samples=700_000, rounds=40, trainings=320)


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # of the largest process


@contextlib.contextmanager
def started(line: str, folder: Path) -> Iterator[Process]:
    programs = {"PY": sys.executable, "SF": f"{sys.executable} -m sparsefleet", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        line if "|" in line.partition("$SF")[0] else f"exec {line}",  # so that an interrupt reaches it
        shell=True,
        cwd=folder,
        env=os.environ | programs,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def cost_of(line: str, folder: Path, case: Case | None = None) -> Cost:
    began = time.perf_counter()
    with started(line, folder) as process:
        assert process.stdout
        if until := case and case.until:
            until(process)
            ended = time.perf_counter()
            process.send_signal(signal.SIGINT)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode and not until:
        raise SystemExit(f"{line} failed in {folder}:\n{output[-2000:]}")
    wall = (ended if until else time.perf_counter()) - began
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def measure(case: Case, folder: Path) -> Cost:
    for line in filter(None, [f"rm -rf {case.writes}", case.before]):
        cost_of(line, folder)
    with contextlib.ExitStack() as stack:
        if case.beside:
            wait_for(stack.enter_context(started(case.beside, folder)), "serving")
        return cost_of(case.line, folder, case)


def inputs(parent: Path, size: Size, seed: int) -> Path:
    folder = parent / f"{size.devices}-devices-{size.rounds}-rounds-seed-{seed}"
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=parent))
        # In another process, since a child's peak memory is never below its parent's.
        arguments = map(str, (partial, size.devices, size.samples, seed))
        subprocess.run([sys.executable, "-m", "benchmarks.command_inputs", *arguments], check=True)
        partial.rename(folder)
    return folder


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--devices", type=int, default=300, help="that share the tenfold data (300)")
    add("--rounds", type=int, default=100, help="that share the tenfold training (100)")
    add("--seed", type=int, default=7)
    add("--sizes", nargs="+", choices=["small", "usual", "tenfold"], default=["small", "usual", "tenfold"])
    add("--keep", type=Path, metavar="DIR", help="keep the inputs and the runs there, for --only")
    add("--only", default="", metavar="REGEX", help="the rows to time")
    add("--cpu", action="store_true", help="CPU time in place of wall time, for a busy machine")
    args = parser.parse_args()
    tenfold = Size(args.devices, 10 * USUAL.samples, args.rounds, 10 * USUAL.trainings)
    sizes = [{"small": SMALL, "usual": USUAL, "tenfold": tenfold}[name] for name in args.sizes]

    print("| command |", *(f"{name}, s |" for name in args.sizes), f"{args.sizes[-1]}, MB |")
    print("|---" * (len(sizes) + 2) + "|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        (parent := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        folders = [inputs(parent, size, args.seed) for size in sizes]
        for row in zip(*(cases(size, args.seed, free_port()) for size in sizes), strict=True):
            if re.search(args.only, row[0].name):
                costs = list(map(measure, row if row[0].grows else row[:1], folders))
                cells = [f"{cost.cpu if args.cpu else cost.wall:.2f}" for cost in costs]
                cells += [""] * (len(sizes) - len(costs))
                print("|", " | ".join([row[0].name, *cells, f"{costs[-1].megabytes:,.0f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
