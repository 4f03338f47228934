"""A CSV file as named columns of numbers or text. pandas does the parsing."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replay.csv_import.layout import NUMBER, find_decimal, find_layout, grouped
from replay.csv_import.options import ImportOptions
from replay.errors import DataError
from replay.names import Column, find_role, fold, read_column

MAX_FILE_BYTES = 2 * 2**30
_HEAD_CHARACTERS = 2**20
_NUMBER_NOT_DATE = re.compile(rf"(?!\d\d?\.\d\d?\.\d{{2,4}}$){NUMBER.pattern}")
_MISSING = ("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever goes wrong with a file becomes one line that names it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except UnicodeError:
        raise DataError(f"{path}: not UTF-8 text: save it so, or give --encoding (cp1252, utf-16)") from None
    except pd.errors.ParserError as error:
        raise DataError(f"{path}: {str(error).rpartition('error: ')[2].strip()}") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except MemoryError:
        raise DataError(f"{path}: too large for this machine's memory: import it in parts") from None


class Table:
    """Opening reads only the first lines, so that columns can be chosen; `load` reads the rest."""

    def __init__(self, path: Path, options: ImportOptions) -> None:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"larger than the limit of {MAX_FILE_BYTES // 2**30} GiB: split it")
        self._path, self._options = path, options
        try:
            with path.open(encoding=options.encoding, newline="") as file:
                head = file.read(_HEAD_CHARACTERS)
        except LookupError:
            raise DataError(f"--encoding {options.encoding} is not a text encoding") from None
        self._layout = find_layout(head, list(options.header))
        columns = [read_column(name) for name in self._layout.names]
        self.columns = [column for column in columns if column.key]
        self._positions = {column: position for position, column in reversed(list(enumerate(columns)))}
        self._times_named = Counter(fold(column.text) for column in columns)
        self._first_cells: dict[Column, list[str]] = {}
        self._is_numeric: dict[Column, bool] = {}

    def named(self, name: str, option: str) -> Column:
        found = [column for column in self.columns if fold(column.text) == fold(name)]
        column = found[0] if found else find_role(self.columns, [read_column(name).key])
        if column is None:
            raise DataError(f"has no column {name!r} for {option}; it has {self.listing}")
        return column

    @property
    def listing(self) -> str:
        return ", ".join(column.text for column in self.columns[:20]) + ", ..." * (len(self.columns) > 20)

    def _position(self, column: Column) -> int:
        if self._times_named[fold(column.text)] > 1:
            raise DataError(f"has two columns called {column.text!r}: rename one, or give --header")
        return self._positions[column]

    def first_cells(self, column: Column) -> list[str]:
        if column not in self._first_cells:
            at, rows = self._positions[column], self._layout.rows
            self._first_cells[column] = [row[at] for row in rows if len(row) > at and row[at] not in _MISSING]
        return self._first_cells[column]

    def is_numeric(self, column: Column) -> bool:
        if column not in self._is_numeric:
            cells = self.first_cells(column)
            self._is_numeric[column] = 2 * sum(map(bool, map(_NUMBER_NOT_DATE.fullmatch, cells))) > len(cells)
        return self._is_numeric[column]

    def load(self, values: Sequence[Column], names: Sequence[Column]) -> None:
        """`values` are numbers or times. `names` are labels or people, where `None` and `007` stay text."""
        layout = self._layout
        cells = [cell for column in values if self.is_numeric(column) for cell in self.first_cells(column)]
        self._decimal = self._options.decimal or find_decimal(cells, layout.separator)
        width = max(map(len, [layout.names, *layout.rows]))
        categories: dict[Any, Any] = dict.fromkeys(map(self._position, names), "category")
        missing: dict[Any, Any] = {field: [""] if field in categories else _MISSING for field in range(width)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `numbers` reads mixed columns
            # Every column is read, since with `usecols` pandas would accept rows with too many fields.
            frame = pd.read_csv(
                self._path,
                encoding=self._options.encoding,
                compression=None,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                skipinitialspace=True,
                skiprows=layout.first_row,
                skip_blank_lines=False,  # so that a row's index gives its line
                header=None,
                names=list(range(width)),
                decimal=self._decimal,
                dtype=categories,
                keep_default_na=False,
                na_values=missing,
            )
        if (
            width > len(layout.names)
            and (surplus := frame.iloc[:, len(layout.names) :].notna().any(axis=1)).any()
        ):
            raise DataError(
                f"line {int(surplus.argmax()) + layout.first_row + 1} has more fields than the "
                f"{len(layout.names)} names of the header; do its numbers or labels hold unquoted commas?"
            )
        if (lacking := frame[self._position(values[0])].isna()).any():
            blank = frame[lacking].isna().all(axis=1)
            frame = frame.drop(blank.index[blank]) if blank.any() else frame
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def line(self, row: int) -> int:
        return int(self._frame.index[row]) + self._layout.first_row + 1

    def cells(self, column: Column) -> "pd.Series[str]":
        return self._frame[self._position(column)]

    def numbers(self, column: Column) -> NDArray[np.float64]:
        """NaN where a cell is empty, or is one of a few that are damaged."""
        cells = self.cells(column)
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64)
        is_text = np.array([isinstance(cell, str) for cell in cells.tolist()])
        text = cells[is_text].astype(str).str.strip().str.replace("−", "-")
        in_groups = text.str.fullmatch(grouped(self._decimal))
        text = text.mask(in_groups, text[in_groups].str.replace(f"[^-0-9{self._decimal}]", "", regex=True))
        if self._decimal == ",":
            text = text.str.translate(str.maketrans(",.", ".,"))
        values = np.array(cells.mask(is_text), np.float64)
        values[is_text] = pd.to_numeric(text, errors="coerce").to_numpy(np.float64)
        self.check_readable(column, values, "a number")
        return values

    def check_readable(self, column: Column, values: NDArray[np.float64], what: str) -> None:
        """A few unreadable cells are damage, and cost their rows. More are a form that we do not know."""
        rows = np.flatnonzero(np.isnan(values))
        cells = self.cells(column).iloc[rows].astype("string").fillna("").str.strip()
        rows = rows[~cells.isin([*_MISSING, column.text]).to_numpy()]
        if len(rows) > max(3, len(values) // 100) or 2 * len(rows) > len(values):
            cell = str(self.cells(column).iloc[rows[0]])[:40]
            raise DataError(
                f"line {self.line(int(rows[0]))}: {cell!r} in column {column.text!r} is not {what}, "
                f"nor are {len(rows) - 1:,} more"
                + ("; give --decimal if the mark is the cause" if NUMBER.fullmatch(cell) else "")
            )

    def names(self, column: Column) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's position in a list of names, in which an empty cell is an empty name."""
        cells = self.cells(column).cat
        names = [str(name) for name in cells.categories]
        if broken := [name for name in names if "\n" in name.strip()]:
            raise DataError(f"a quote is not closed in column {column.text!r}, at {broken[0][:30]!r}")
        # A spreadsheet or pandas may have saved class 1 as 1.0.
        names = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(name.split())) for name in names]
        return np.array(cells.codes, np.int32) + np.int32(1), ["", *names]


def count(dropped: Counter[str], reason: str, rows: int) -> None:
    if rows:
        dropped[reason] += int(rows)
