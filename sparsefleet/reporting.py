"""A run's charts as one HTML file, and its tables as CSV files or pandas frames."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator.monitoring.reader import RunReader, name_of
from coordinator.monitoring.tables import TABLE_NAMES, as_csv, table_of_all
from coordinator.monitoring.views import Picture
from coordinator.web.page import page
from replay.durable import write_atomically
from sparsefleet.dashboard import PathLike
from sparsefleet.errors import UsageError, require_extra

if TYPE_CHECKING:
    import pandas

_MARK = b'<meta name="generator" content="sparsefleet">'


def report(
    *runs: PathLike, out: PathLike | None = None, csv: PathLike | None = None, overwrite: bool = False
) -> list[Path]:
    """Writes the page, by default report.html in the first run, and with `csv` each table into that folder.

    Without `overwrite`, only an earlier page, or an earlier table with the same columns, is replaced.
    """
    require_extra("coordinator")
    if not runs:
        raise UsageError("a report needs a run")
    target = (Path(out) if out else Path(runs[0], "report.html")).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):  # so that not even `overwrite` hits a run's own files
        raise UsageError(f"{target}: the report's name must end in .html")
    pictures = _pictures(runs)
    files = {target: page(pictures).encode()}
    for name in TABLE_NAMES if csv else ():
        files[Path(csv or "").expanduser() / f"{name}.csv"] = as_csv(table_of_all(pictures, name)).encode()
    for path, content in files.items():
        if path.is_dir():
            raise UsageError(f"{path} is a folder; give the name of a file")
        if path.exists() and not overwrite and not _is_earlier(path, content):
            raise UsageError(f"{path} is not an earlier report: choose another name, or pass --overwrite")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    return list(files)


def tables(run: PathLike, *others: PathLike) -> dict[str, "pandas.DataFrame"]:
    """By name: rounds, devices, ledger, layers, candidates and confusion. The column `run` names the run."""
    require_extra("data")
    import pandas

    pictures = _pictures([run, *others])
    found = {name: table_of_all(pictures, name) for name in TABLE_NAMES}
    return {name: pandas.DataFrame(list(one.rows), columns=one.columns) for name, one in found.items()}


def _pictures(runs: Sequence[PathLike]) -> list[Picture]:
    """Named by as few of their folders' last parts as tell them apart."""
    folders = [Path(run).expanduser() for run in runs]
    parts = [folder.resolve().parts for folder in folders]
    if len(set(parts)) < len(parts):
        raise UsageError("a run is named twice")
    depth = 1
    while len({own[-depth:] for own in parts}) < len(parts):
        depth += 1
    names = [name_of(Path(*own[-depth:])) for own in parts]
    pictures = [RunReader(folder).whole() for folder in folders]
    return [replace(one, run=replace(one.run, name=name)) for one, name in zip(pictures, names, strict=True)]


def _is_earlier(path: Path, content: bytes) -> bool:
    """A table to which the user has added a column is theirs."""
    with path.open("rb") as file:
        head = file.read(1024)
    return head.startswith(content[: content.index(b"\n") + 1]) if path.suffix == ".csv" else _MARK in head
