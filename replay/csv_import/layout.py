"""Finds the separator, the header and the decimal mark in the first lines of a CSV file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from replay.errors import DataError
from replay.names import TIME_KEYS, fold, read_column
from replay.units import known_unit

SEPARATORS = (",", ";", "\t", "|", " ")
HEAD_ROWS = 200

NUMBER = re.compile(r"[-+−]?(?:\d[\d.,'’ \xa0\u202f]*|[.,]\d+)(?:[eE][-+]?\d+)?")
_VALUE = re.compile(rf"{NUMBER.pattern}|.*\d:\d\d.*")  # a number or a time

Rows = list[list[str]]


class NotARecording(DataError):
    """The file has no table, no clock or no channel, like the notes that apps export beside their data."""


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    first_row: int  # of the data, counted from 0
    rows: Rows  # the first of the data


def find_layout(head: str, names: list[str]) -> Layout:
    """`names` are for a file without a header."""
    found = [
        _under(separator, head, names) for separator in SEPARATORS if separator in head or separator == ","
    ]
    values, layout = max(found, key=lambda pair: (pair[1] is not None, pair[0]))
    if layout:
        return layout
    if values:
        raise NotARecording(
            "found no header line that names every column: add one, or give the names in order, "
            "as in --header time,x,y,z,label"
        )
    raise NotARecording(f"found no rows of numbers in its first {HEAD_ROWS} lines")


def _under(separator: str, head: str, given: list[str]) -> tuple[int, Layout | None]:
    """How many values a row has under this separator, and the layout if a header fits them."""
    text = io.StringIO(head, newline="")
    lines = (line.strip() for line in text) if separator == " " else text
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [list(map(str.strip, row)) for _, row in zip(range(HEAD_ROWS), reader, strict=False)]
    except csv.Error:
        return 0, None
    counts = [sum(map(bool, map(_VALUE.fullmatch, row))) for row in rows]
    if not any(counts):
        return 0, None
    # Lines above the header, such as `Rate,50`, have fewer values than the data.
    tally = Counter(counts)
    values = max(tally, key=lambda count: tally[count] * count**2)
    first = counts.index(values)
    headers = [row for row in range(first) if _is_header(rows[row], counts[row], values)]
    if given:
        start = headers[-1] + 1 if headers else first
        return values, Layout(separator, given, start, rows[start:])
    if not headers:
        return values, None
    start = headers[-1] + 1
    names = rows[start - 1]
    if len(headers) > 1 and sum(bool(known_unit(cell.strip("()[]"))) for cell in names) * 2 > values:
        units = [cell.strip("()[]") for cell in names] + [""] * len(rows[headers[-2]])
        names = [f"{n} ({unit})" if unit else n for n, unit in zip(rows[headers[-2]], units, strict=False)]
    return values, Layout(separator, names, start, rows[start:])


def _is_header(row: list[str], count: int, values: int) -> bool:
    # Channels may be called 1, 2, 3, but then the time column must show that this is the header.
    return (
        sum(bool(fold(cell)) for cell in row) >= max(values - 1, 1)
        and len(row) >= values
        and (count == 0 or (len(row) > 2 and any(read_column(cell).key in TIME_KEYS for cell in row)))
    )


def grouped(decimal: str) -> str:
    """The pattern of a number with marks between its thousands."""
    marks = "'’ \xa0\u202f" + ("," if decimal == "." else ".")
    return f"[-+]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+(?:[{decimal}][0-9]*)?"


def find_decimal(cells: list[str], separator: str) -> str:
    """The decimal mark of the cells, which come from the columns that are read as numbers."""

    def numbers_with(mark: str) -> Iterator[str]:
        return (cell.replace("−", "-") for cell in cells if mark in cell and NUMBER.fullmatch(cell))

    def proof(mark: str, other: str) -> str | None:
        once = (cell for cell in numbers_with(mark) if cell.count(mark) == 1)
        return next((cell for cell in once if not re.fullmatch(grouped(other), cell)), None)

    point, comma = proof(".", ","), proof(",", ".")
    if point and comma:
        raise DataError(f"has both decimal points ({point}) and decimal commas ({comma}): use one kind")
    # Semicolons come from countries where 16.384 may well be a whole number.
    doubtful = (cell for mark in (",." if separator == ";" else ",") for cell in numbers_with(mark))
    if not (point or comma) and (cell := next(doubtful, None)):
        raise DataError(
            f"the mark in {cell} could be for decimals or thousands: give --decimal , or --decimal ."
        )
    return "," if comma else "."
