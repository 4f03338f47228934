"""How long the command line takes to say anything."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from sparsefleet.bench.table import Row

_STARTS = 5


def start_up_rows() -> Iterator[Row]:
    yield Row("`sparsefleet --help`", " s", statistics.median(_help_seconds() for _ in range(_STARTS)))


def _help_seconds() -> float:
    started, home = time.perf_counter(), Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "sparsefleet", "--help"], cwd=home, capture_output=True, check=True)
    return time.perf_counter() - started
