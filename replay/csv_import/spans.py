"""Labels rows from a table of time spans: start, end, label, and optionally a person or a file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from replay.csv_import.clock import Clock, is_epoch, read_dates
from replay.csv_import.options import ImportOptions
from replay.csv_import.table import Table, naming
from replay.errors import DataError
from replay.names import LABEL_KEYS, PERSON_KEYS, Column, find_role, label_key
from replay.resample import Seconds
from replay.units import factor

_START_KEYS = ("start", "starttime", "timestart", "tstart", "begin", "from", "onset")
_END_KEYS = ("end", "endtime", "timeend", "tend", "stop", "stoptime", "to", "until")
_FILE_KEYS = ("file", "filename", "recording")
_DAY = 86_400
_ROUNDING = 1e-5  # seconds; a sample on a border belongs to the span that starts there


class Spans:
    def __init__(self, path: Path, options: ImportOptions) -> None:
        self._path, self._origin = path, options.spans_from
        with naming(path):
            table = Table(path, replace(options, header=()))
            start, end, label, person, file = (
                find_role(table.columns, keys)
                for keys in (_START_KEYS, _END_KEYS, LABEL_KEYS, PERSON_KEYS, _FILE_KEYS)
            )
            if not (start and end and label):
                raise DataError(f"needs columns called start, end and label; it has {table.listing}")
            table.load([start, end], [column for column in (label, person, file) if column])
            self._codes, self.labels = table.names(label)
            self._people, self._files = _keys(table, person), _keys(table, file)
            self._lines = np.array([table.line(row) for row in range(len(table))])
            self._dates = None if table.is_numeric(start) else read_dates(table, start, options).kind
            if start.unit and end.unit and start.unit != end.unit:
                raise DataError(f"{start.text!r} and {end.text!r} are in different units")
            self._unit = start.unit or end.unit
            self._times = np.column_stack(
                [
                    read_dates(table, c, options).seconds if self._dates else table.numbers(c)
                    for c in (start, end)
                ]
            )
            if (wrong := ~(self._times[:, 0] < self._times[:, 1]) | np.isinf(self._times).any(axis=1)).any():
                raise DataError(f"line {self._lines[wrong][0]} needs a start, and an end that is later")
        self._unused = np.ones(len(table), bool)
        self._uses_of_relative = np.zeros(len(table), int)

    @property
    def unused_lines(self) -> list[int]:
        return [int(line) for line in self._lines[self._unused]]

    def label_rows(self, clock: Clock, file: Path, person: str) -> NDArray[np.int32]:
        """Positions in `labels` for one person's rows of a file; 0 where no span covers a row."""
        mine = np.ones(len(self._times), bool)
        if self._people is not None:
            mine &= self._people == label_key(person)
        if self._files is not None:
            tails = [Path(*file.parts[start:]) for start in range(len(file.parts))]
            mine &= np.isin(
                self._files, [label_key(t.as_posix()) for tail in tails for t in (tail, tail.with_suffix(""))]
            )
        codes = np.zeros(len(clock.seconds), np.int32)
        times = self._on_clock(clock, mine) if mine.any() else None
        if times is None:
            return codes
        order = np.argsort(clock.seconds, kind="stable")
        bounds = np.searchsorted(clock.seconds[order], times - _ROUNDING)
        for span, (first, last) in zip(np.flatnonzero(mine), bounds, strict=True):
            rows, code = order[first:last], self._codes[span]
            others = {label_key(self.labels[other]) for other in np.unique(codes[rows]) if other}
            if others - {label_key(self.labels[code])}:
                raise DataError(
                    f"line {self._lines[span]} of {self._path} overlaps a span with another label"
                )
            codes[rows] = code
            self._unused[span] &= not len(rows)
        return codes

    def _on_clock(self, clock: Clock, mine: NDArray[np.bool_]) -> Seconds | None:
        """The spans in the recording's own time, under the one reading that fits it."""
        times, first, last = self._times[mine], clock.seconds.min(), clock.seconds.max()
        if self._dates in ("utc", "local"):
            if clock.kind != self._dates:
                raise DataError(
                    f"its times and those of {self._path} cannot be compared: both need dates, and "
                    "both or neither a UTC offset (Unix time is UTC)"
                )
            return times
        units = (
            ["s"] if self._dates else [self._unit] if self._unit else list(dict.fromkeys([clock.unit, "s"]))
        )
        origins = {
            "clock": first // _DAY * _DAY if self._dates and clock.kind == "local" else 0.0,
            "start": first,
        }
        if self._origin or abs(first - origins["clock"]) < 0.1:
            origins = {"": origins[self._origin or "clock"]}
        readings = [
            times * factor("start", unit, "s") + origin for unit in units for origin in origins.values()
        ]
        readings = [spans for spans in readings if ((spans[:, 0] <= last) & (spans[:, 1] > first)).any()]
        if len(readings) > 1:
            readings = [spans for spans in readings if _fits(spans, first, last)] or readings
        if len(readings) > 1:
            raise DataError(
                f"the times in {self._path} fit it in more than one way: put their unit in the header, "
                "as in `start (s)`, and give --spans-from clock or start"
            )
        if (
            readings
            and self._files is None
            and not self._dates
            and not is_epoch(times[0, 0] * factor("", units[0], "s"))
        ):
            self._uses_of_relative += mine
            if self._uses_of_relative.max() > 1:
                raise DataError(
                    f"the same spans of {self._path} fit another recording too: add a file column"
                )
        return readings[0] if readings else None


def _fits(spans: Seconds, first: float, last: float) -> bool:
    """Under the wrong unit, spans are a thousand times too long or too short."""
    total, inside = np.diff(spans).sum(), np.diff(spans.clip(first, last)).sum()
    return bool(inside > total / 2 and spans.max() - spans.min() > (last - first) / 200)


def _keys(table: Table, column: Column | None) -> NDArray[np.str_] | None:
    if column is None:
        return None
    codes, names = table.names(column)
    return np.array([label_key(name.replace("\\", "/")) for name in names], np.str_).take(codes)
