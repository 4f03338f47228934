"""Which field of a line is what: as a header names them, or as their number shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replay.errors import DataError
from replay.names import LABEL_KEYS, TIME_KEYS, Column, columns_of, find_role, read_column
from replay.task import Task
from replay.units import factor


@dataclass(frozen=True, slots=True)
class Layout:
    fields: int
    pick_channels: Callable[[list[Any]], Sequence[Any]]
    time: int | None = None
    label: int | None = None
    seconds_per_tick: float = 1.0
    factors: tuple[float, ...] | None = None  # into the task's units
    columns: tuple[Column, ...] | None = None  # of the channels, as a header has them


def read_in_bulk(
    layout: Layout, lines: list[bytes], label_field: bytes
) -> tuple[NDArray[np.float64], NDArray[np.float64] | None] | None:
    """The values and times of the lines if all fit the layout and have that label, else None."""
    channels = layout.pick_channels(list(range(layout.fields)))
    kinds = ["f8" if field in (*channels, layout.time) else "O" for field in range(layout.fields)]
    text = b"".join(lines)
    if not (text.isascii() and lines[0].strip()):
        return None
    try:
        separator = "," if b"," in text else None
        table = np.loadtxt(lines, ",".join(kinds) + ",", None, separator, ndmin=1, encoding="ascii")
    except ValueError:
        return None
    labels = {""} if layout.label is None else set(table[f"f{layout.label}"].tolist())
    if len(table) < len(lines) or labels != {label_field.decode(errors="replace")}:
        return None
    values = np.column_stack([table[f"f{field}"] for field in channels]) * (layout.factors or 1.0)
    return values, None if layout.time is None else table[f"f{layout.time}"] * layout.seconds_per_tick


def is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def plain_layout(task: Task, timed: bool, labelled: bool) -> Layout:
    end = timed + len(task.channels)
    return Layout(
        end + labelled, itemgetter(slice(timed, end)), 0 if timed else None, end if labelled else None
    )


def names_a_column(names: list[str], task: Task) -> bool:
    """Whether a line of words was meant as a header, and is not a script's greeting."""
    keys = {read_column(name).key for name in names}
    return not keys.isdisjoint(
        {*TIME_KEYS, "x", "y", "z", *(read_column(name).key for name in task.channels)}
    )


def header_layout(names: list[str], task: Task) -> Layout:
    columns = [read_column(name) for name in names]
    channels = columns_of(columns, task.channels, task.channels)
    others = [column for column in columns if column not in channels]
    time, label = find_role(others, TIME_KEYS), find_role(others, LABEL_KEYS)
    positions = [columns.index(column) for column in channels]
    if len(set(positions)) < len(positions):
        raise DataError("one column matches two channels")
    factors = tuple(
        factor(column.text, column.unit or unit, unit)
        for column, unit in zip(channels, task.units, strict=True)
    )
    return Layout(
        len(columns),
        itemgetter(*positions) if len(positions) > 1 else itemgetter(slice(positions[0], positions[0] + 1)),
        columns.index(time) if time else None,
        columns.index(label) if label else None,
        factor(time.text, time.unit or "s", "s") if time else 1.0,
        factors if set(factors) != {1.0} else None,
        tuple(channels),
    )
