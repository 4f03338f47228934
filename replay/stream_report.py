"""What a replay found: a row for each window, the CSV file of them, and their summary."""

import contextlib
import csv
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from replay.errors import DataError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Row(NamedTuple):
    subject: str
    time_s: float | None  # of the window's last sample
    label: str
    confidence: float
    truth: str | None
    latency_ms: float
    missed_deadline: bool
    model: str


@dataclass
class Replayed:
    rows: list[Row] = field(default_factory=list)
    samples: int = 0  # delivered
    lost: int = 0
    interrupted: bool = False

    @property
    def scored(self) -> list[Row]:
        return [row for row in self.rows if row.truth is not None]

    @property
    def accuracy(self) -> float | None:
        """In percent, of the windows that have a label."""
        scored = self.scored
        return 100 * sum(row.label == row.truth for row in scored) / len(scored) if scored else None

    @property
    def missed_deadlines(self) -> int:
        return sum(row.missed_deadline for row in self.rows)

    def latency_ms(self, percentile: float) -> float | None:
        return float(np.percentile([row.latency_ms for row in self.rows], percentile)) if self.rows else None

    def summary(self) -> list[str]:
        lost = f"; {self.lost:,} more were lost" if self.lost else ""
        lines = [f"windows   {len(self.rows):,}, from {self.samples:,} samples{lost}"]
        if not self.rows:
            return lines
        accuracy = "unknown: no window has a label"
        if self.accuracy is not None:
            accuracy = f"{self.accuracy:.2f}% of {len(self.scored):,} labelled windows"
        return [
            *lines,
            f"accuracy  {accuracy}",
            f"latency   p50 {self.latency_ms(50):.3f} ms, p99 {self.latency_ms(99):.3f} ms",
            f"missed    {self.missed_deadlines:,} of {len(self.rows):,} deadlines",
        ]


def unused_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())


@contextlib.contextmanager
def rows_to_csv(path: Path, overwrite: bool) -> Iterator[Callable[[Row], object]]:
    """Each row reaches the file at once, so a replay that is killed keeps what it had."""
    try:
        file = path.open("w" if overwrite else "x", buffering=1, encoding="utf-8", newline="")
    except FileExistsError:
        raise DataError(f"{path} exists: choose another name, or pass --overwrite") from None
    with file:
        writer = csv.writer(file)
        writer.writerow(Row._fields)
        yield lambda row: writer.writerow(map(spreadsheet_cell, row))


def spreadsheet_cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it
    if isinstance(value, float):
        return round(value, 6)
    return int(value) if isinstance(value, bool) else value
