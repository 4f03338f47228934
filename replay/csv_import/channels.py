"""Which columns are the channels, and what unit each is in."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from replay.csv_import.layout import NotARecording
from replay.csv_import.options import ImportOptions
from replay.csv_import.table import Table
from replay.errors import DataError
from replay.gravity import base_unit_of, sensor_of, unit_of_gravity
from replay.names import LABEL_KEYS, PERSON_KEYS, TIME_KEYS, Column, columns_of, fold, read_column
from replay.units import TIME_UNITS, base_unit, known_unit

# Row numbers, and the magnitudes that apps compute from the axes.
_NOT_A_SENSOR = re.compile(
    r"index|idx|id|no|nr|row(id|number)?|seq|count(er)?|sensor(id|type)?|sample(s|no|id|index|number)?|unnamed\d*"
    r"|absolute(acceleration|field)?.*|.*magnitude|tgf|[awb]t(otal)?|gftotal"
)
_LEAST_ROWS_TO_JUDGE = 20


def own_channels(table: Table, taken: Sequence[Column], options: ImportOptions) -> list[str]:
    """The channels of a new task. They are sorted, so that the order of the columns does not matter."""
    if options.channels:
        names = [read_column(entry.partition("=")[0]).name for entry in options.channels]
    else:
        names = sorted(
            (column.name for column in table.columns if column not in taken and _is_sensor(table, column)),
            key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name),
        )
    if not names:
        raise NotARecording(
            f"has no column of sensor values among {table.listing}: name them with --channels"
        )
    return list(dict.fromkeys(names))


def _is_sensor(table: Table, column: Column) -> bool:
    role = column.key in (*TIME_KEYS, *LABEL_KEYS, *PERSON_KEYS) or _NOT_A_SENSOR.fullmatch(column.key)
    is_clock = (column.unit or known_unit(column.key)) in TIME_UNITS
    return not (role or is_clock) and table.is_numeric(column)


def measures_something(table: Table, column: Column, labels: NDArray[np.int32] | None) -> bool:
    """False for a loaded column that is another clock, a counter, or the label as a number."""
    if sensor_of(column.name) is not None or len(table) < _LEAST_ROWS_TO_JUDGE:
        return True
    values = table.numbers(column)
    present = np.isfinite(values)
    values = values[present]
    steps = np.diff(values)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    # It may start again now and then, and the file may be newest first.
    if 2 * max(rises, falls) > len(steps) and 100 * min(rises, falls) <= len(steps):
        return False
    if labels is not None and len(values):
        value_of = np.zeros(labels.max() + 1)
        value_of[labels[present]] = values
        used = value_of[np.unique(labels[present])]
        if (value_of[labels[present]] == values).all() and len(set(used)) == len(used):
            return False
    if 20 * (rises + falls) < len(steps) and (values == values.round()).all():
        raise DataError(
            f"column {column.text!r} holds whole numbers that hardly change, so it may be no sensor: "
            f"give --label-from {column.text!r} if it is the label, or name the sensors with --channels"
        )
    return True


def match_columns(table: Table, channels: Sequence[str], options: ImportOptions) -> list[Column]:
    pairs = [entry.partition("=") for entry in options.channels]
    chosen = {read_column(name).key: table.named(column or name, "--channels") for name, _, column in pairs}
    others = [channel for channel in channels if read_column(channel).key not in chosen]
    try:
        found = iter(columns_of(list(chosen.values()) or table.columns, others, channels))
    except DataError as error:
        raise NotARecording(f"{error} (it has {table.listing}): give --channels CHANNEL=COLUMN,...") from None
    columns = [chosen.get(read_column(channel).key) or next(found) for channel in channels]
    if len(set(columns)) < len(columns):
        raise DataError("one column matches two channels: give --channels CHANNEL=COLUMN,...")
    return columns


def find_units(
    channels: Sequence[str], columns: Sequence[Column], gravity: list[float], options: ImportOptions
) -> list[tuple[str, str]]:
    """Each channel's unit, empty if nothing shows it, and what showed it."""
    given = _given_units(channels, [sensor_of(channel) for channel in channels], options)
    units = []
    for channel, column, measured in zip(channels, columns, map(unit_of_gravity, gravity), strict=True):
        if channel in given:
            units.append((given[channel], "by --units"))
        elif measured and column.unit in ("g", "m/s^2") and column.unit != measured:
            raise DataError(
                f"column {column.text!r} says {column.unit}, but gravity shows {measured}: give --units"
            )
        else:
            units.append(
                (column.unit, "by the header") if column.unit else (measured, "by the size of gravity")
            )
    return units


def _given_units(
    channels: Sequence[str], sensors: list[str | None], options: ImportOptions
) -> dict[str, str]:
    given: dict[str, str] = {}
    for entry in options.units:
        name, _, unit = entry.rpartition("=")
        unit = known_unit(unit) or unit
        if name:
            meant = [
                c for c, s in zip(channels, sensors, strict=True) if fold(name) in (fold(c), fold(s or ""))
            ]
        else:
            kinds = [base_unit_of(sensor) for sensor in sensors]
            meant = [c for c, kind in zip(channels, kinds, strict=True) if kind == base_unit(unit)]
            meant = meant or (list(channels) if len(set(sensors)) == 1 else [])
        if not meant:
            raise DataError(f"--units {entry} fits none of {', '.join(channels)}: write it as CHANNEL=UNIT")
        given |= dict.fromkeys(meant, unit)
    return given
