"""What the measurements of benchmarks/scale.py share: a broker, a watched command and a table."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from coordinator.enrolment.broker_files import CONFIG, broker_files
from coordinator.enrolment.changes import found_with_own_broker
from coordinator.enrolment.serve import find_mosquitto
from tests.support.brokers import Mosquitto

MB = 2**20
USUAL_OPEN_FILES = 1024
_LONGEST_SECONDS = 3600


@dataclass(frozen=True)
class Broker:
    url: str
    process: psutil.Process


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_together: int  # bytes: the largest sum of resident memory seen, over all processes and the broker
    peak_coordinator: int


@contextlib.contextmanager
def mosquitto() -> Iterator[Broker]:
    """With the limits that `fleet serve` sets, but no TLS, since simulated devices have no certificates."""
    config = broker_files(found_with_own_broker("127.0.0.1", 8883))[CONFIG]
    limits = [line for line in config.splitlines() if line.startswith("max_")]
    with tempfile.TemporaryDirectory() as folder:
        earlier = set(psutil.Process().children())
        with Mosquitto(find_mosquitto(), Path(folder), "\n".join(["allow_anonymous true", *limits])) as own:
            (process,) = set(psutil.Process().children()) - earlier
            yield Broker(f"mqtt://127.0.0.1:{own.port}", process)


def simulate(
    out: Path, devices: int, settings: Mapping[str, object], broker: Broker | None, *options: str
) -> Usage:
    """Runs the command line on synthetic data, under the usual soft limit on open files."""
    command = [sys.executable, "-m", "sparsefleet", "simulate", "--data", "synthetic", "--out", str(out)]
    command += ["--devices", str(devices), "--workers", "2", *options]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    command += ["--broker", broker.url] if broker else []
    limits = USUAL_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    started, together, alone = time.monotonic(), 0, 0
    with (
        tempfile.TemporaryFile("w+") as said,
        psutil.Popen(
            command,
            stdout=said,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits),
        ) as process,
    ):
        try:
            while process.poll() is None and time.monotonic() < started + _LONGEST_SECONDS:
                with contextlib.suppress(psutil.NoSuchProcess):
                    everyone = [process, *process.children(), *([broker.process] if broker else [])]
                    sizes = [one.memory_info().rss for one in everyone]
                    together, alone = max(together, sum(sizes)), max(alone, sizes[0])
                time.sleep(0.1)
        finally:
            if process.poll() is None:
                process.kill()
        if process.wait():
            said.seek(0)
            raise RuntimeError(f"simulate ended with status {process.returncode}:\n{said.read()[-2000:]}")
    return Usage(time.monotonic() - started, together, alone)


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def print_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
