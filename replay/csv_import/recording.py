"""Reads one CSV file into each person's rows: times, values and labels, not yet resampled."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from replay.csv_import.channels import find_units, match_columns, measures_something, own_channels
from replay.csv_import.clock import Clock, read_clock
from replay.csv_import.layout import NotARecording
from replay.csv_import.options import ImportOptions
from replay.csv_import.paths import Paths
from replay.csv_import.spans import Spans
from replay.csv_import.table import Table, count, naming
from replay.errors import DataError
from replay.gravity import gravity_sizes
from replay.names import LABEL_KEYS, PERSON_KEYS, TIME_KEYS, Column, find_role, label_key
from replay.origins import file_digest
from replay.resample import Seconds
from replay.shard import Samples
from replay.task import Task

MAX_NAMES = 1000  # labels, or people in one file
_SOURCE_KEYS = ("sensor", "sensortype", "sensorname", "sensorid")
_NO_LABEL = {"na", "n/a", "#n/a", "nan", "null", "-"}  # but `none` is a usual name for a class


@dataclass(eq=False)
class Recording:
    file: Path
    person: str
    times: Seconds
    samples: Samples
    codes: NDArray[np.int32]  # positions in `labels`
    labels: list[str]  # an empty one marks rows without a label
    columns: list[Column]
    units: list[tuple[str, str]]  # each channel's unit, if known, and what showed it
    gravity: list[float]  # its size at each channel, in the file's unit
    origin: str  # the file's digest
    dropped: Counter[str] = field(default_factory=Counter)


class Reader:
    """Reads the files of one import. Without a task, the first file sets the channels."""

    def __init__(self, paths: Paths, task: Task | None, options: ImportOptions, need_labels: bool) -> None:
        self._paths, self._task, self._options, self._need_labels = paths, task, options, need_labels
        self.channels: Sequence[str] = task.channels if task else ()
        self.spans = Spans(options.spans, options) if options.spans else None
        self.decisions: Counter[tuple[str, str]] = Counter()  # (topic, what was decided) -> files
        self._has_label_column: dict[bool, Path] = {}

    def read(self, file: Path) -> list[Recording]:
        with naming(file):
            try:
                return self._read(file, Table(file, self._options))
            except NotARecording as error:
                if len(self._paths.files) == 1:
                    raise
                raise DataError(
                    f"{error}. If this file is no recording, choose those that are with --pattern, "
                    "such as '*/Accelerometer.csv'"
                ) from None

    def _read(self, file: Path, table: Table) -> list[Recording]:
        options = self._options
        label, person = (self._paths.stated(file, kind) for kind in ("label", "person"))
        label_column = (
            None if label or self.spans else _role(table, options.label_from, "--label-from", LABEL_KEYS)
        )
        person_column = None if person else _role(table, options.person_from, "--person-from", PERSON_KEYS)
        names = [column for column in (label_column, person_column) if column]
        time_column = self._time_column(table)
        taken = names + ([time_column] if time_column else [])
        is_guess = not (self.channels or options.channels)
        self.channels = self.channels or own_channels(table, taken, options)
        columns = match_columns(table, self.channels, options)
        sources = [c for c in table.columns if c.key in _SOURCE_KEYS and c not in columns + taken]
        table.load(columns + ([time_column] if time_column else []), names + sources)
        for column in sources:
            if len(kinds := sorted(set(table.names(column)[1]) - {""})) > 1:
                raise DataError(
                    f"column {column.text!r} shows rows of several sensors ({', '.join(kinds[:4])}): "
                    "give each sensor's axes columns of their own, or keep one sensor's rows"
                )
        named = _names(table, label_column) if label_column else None
        if is_guess:
            taken_too = [c for c in columns if not measures_something(table, c, named[0] if named else None)]
            self.channels = own_channels(table, taken + taken_too, options)
            columns = match_columns(table, self.channels, options)
        used = {*columns, *taken}
        if unused := [c.text for c in table.columns if c not in used]:
            self.decisions["Unused", ", ".join(unused)] += 1

        clock = self._clock(table, time_column)
        samples = np.empty((len(table), len(columns)), np.float32)
        with np.errstate(over="ignore"):
            for position, column in enumerate(columns):
                samples[:, position] = table.numbers(column)
        usable = np.isfinite(clock.seconds)
        for column, values in zip(columns, samples.T, strict=True):
            usable &= np.isfinite(values)
            if 2 * np.count_nonzero(usable) <= len(usable):
                raise DataError(
                    f"half of its rows or more lack a time or a value in column {column.text!r}: "
                    "choose the channels with --channels"
                )
        gravity = gravity_sizes(self.channels, samples[_selection(usable)])
        units = find_units(self.channels, columns, gravity, options)

        if label_column and named:
            meant = {*map(label_key, [*options.relabel, *(self._task.labels if self._task else ())])}
            codes, labels = named[0], ["" if label_key(n) in _NO_LABEL - meant else n for n in named[1]]
            source = f"column {label_column.text!r}"
        else:
            source = "the table of spans" if self.spans else "an option" if label else "the path"
            codes, labels = (
                np.zeros(len(table), np.int32),
                [label or ("" if self.spans else self._label_in_path(file))],
            )
        self._check_one_source(file, label_column is not None)
        self.decisions["Labels", f"from {source}"] += 1

        only_label = {label_key(name): name for name in labels if name}
        if not (person or person_column):
            person = self._paths.person(
                file, next(iter(only_label.values())) if len(only_label) == 1 else None
            )
        self.decisions[
            "People", f"from column {person_column.text!r}" if person_column else "from the path or an option"
        ] += 1
        recordings, origin = [], file_digest(file)
        for name, kept in (
            _rows_by_person(table, person_column, usable)
            if person_column
            else {person or "": _selection(usable)}
        ).items():
            recording = Recording(
                file,
                name,
                clock.seconds[kept],
                samples[kept],
                codes[kept],
                labels,
                columns,
                units,
                gravity,
                origin,
            )
            if self.spans:
                recording.codes = self.spans.label_rows(replace(clock, seconds=recording.times), file, name)
                recording.labels = self.spans.labels
            recordings.append(recording)
        count(
            recordings[0].dropped,
            "a value is missing or is not a finite number",
            len(table) - int(usable.sum()),
        )
        return recordings

    def _time_column(self, table: Table) -> Column | None:
        if self._options.source_rate or (self._task and not self._task.rate_hz):
            return None
        column = _role(table, self._options.time_column, "--time-column", TIME_KEYS)
        if column is None:
            alike = [
                c for c in table.columns if "time" in c.key or (c.unit in ("s", "ms") and table.is_numeric(c))
            ]
            if len(alike) != 1:
                raise NotARecording(
                    f"cannot tell which of {table.listing} is the time: give --time-column NAME, "
                    "or --source-rate HZ for evenly spaced rows"
                )
            column = alike[0]
        return column

    def _clock(self, table: Table, column: Column | None) -> Clock:
        if column is None:
            self.decisions["Time", "rows taken as evenly spaced"] += 1
            return Clock(np.arange(len(table)) / (self._options.source_rate or 1.0), "count")
        clock = read_clock(
            table, column, self._options, self._task.rate_hz if self._task else self._options.rate
        )
        form = f"in {clock.unit}" if table.is_numeric(column) else "as dates or times of day"
        self.decisions["Time", f"column {column.text!r}, {form}"] += 1
        return clock

    def _label_in_path(self, file: Path) -> str:
        if self._task is None:
            return self._paths.own_label(file)
        label = self._paths.task_label(file, self._task.labels)
        label = label or self._paths.task_label(file, list(self._options.relabel))
        if label is None and self._need_labels:
            raise DataError(
                f"has no label column, and its path does not name one label of task {self._task.name}: "
                "give --label, --label-from or --spans"
            )
        return label or ""

    def _check_one_source(self, file: Path, has_column: bool) -> None:
        """With no task to check against, a file whose label column went unnoticed would become a class."""
        self._has_label_column[has_column] = file
        if len(self._has_label_column) == 2 and self._task is None:
            raise DataError(
                f"{self._has_label_column[True].name} has a label column but "
                f"{self._has_label_column[False].name} has none: give --label-from or --task"
            )


def _role(table: Table, name: str | None, option: str, keys: Sequence[str]) -> Column | None:
    if name:
        return table.named(name, option)
    found = [column for column in table.columns if column.key in keys]
    if len(found) > 1 and keys is not TIME_KEYS:
        raise DataError(f"either {found[0].text!r} or {found[1].text!r} could be meant: give {option} COLUMN")
    return find_role(found, keys)


def _selection(rows: NDArray[np.bool_]) -> NDArray[np.bool_] | slice:
    return slice(None) if rows.all() else rows  # a slice copies nothing


def _names(table: Table, column: Column) -> tuple[NDArray[np.int32], list[str]]:
    codes, names = table.names(column)
    if len(names) - 1 > MAX_NAMES:
        raise DataError(f"column {column.text!r} has more than the limit of {MAX_NAMES:,} different names")
    return codes, names


def _rows_by_person(table: Table, column: Column, usable: NDArray[np.bool_]) -> dict[str, NDArray[np.intp]]:
    codes, names = _names(table, column)
    spellings: dict[str, list[int]] = {}
    for code in np.flatnonzero(np.bincount(codes[usable])).tolist():
        spellings.setdefault(label_key(names[code]), []).append(code)
    if "" in spellings:
        row = int((np.isin(codes, spellings[""]) & usable).argmax())
        raise DataError(
            f"line {table.line(row)} has nobody in column {column.text!r}: fill it in, or give --person"
        )
    person_of_code = np.zeros(len(names), np.uint16)  # which numpy sorts in linear time
    for person, same in enumerate(spellings.values()):
        person_of_code[same] = person
    rows = np.flatnonzero(usable)
    people = person_of_code[codes[rows]]
    parts = np.split(rows[np.argsort(people, kind="stable")], np.cumsum(np.bincount(people))[:-1])
    return {names[same[0]]: part for same, part in zip(spellings.values(), parts, strict=True)}
