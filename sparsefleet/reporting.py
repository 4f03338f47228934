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
    folders = [Path(run).expanduser() for run in runs]
    pictures = _named_apart([RunReader(folder).whole() for folder in folders], folders)
    files = {Path(out).expanduser() if out else folders[0] / "report.html": (page(pictures).encode(), _MARK)}
    for name in TABLE_NAMES if csv else ():
        text = as_csv(table_of_all(pictures, name)).encode()
        files[Path(csv or "").expanduser() / f"{name}.csv"] = text, text.partition(b"\r\n")[0]
    for path, (_, mark) in files.items():
        if path.is_dir():
            raise UsageError(f"{path} is a folder; give the name of a file")
        if path.exists() and not overwrite and mark not in _head(path):
            raise UsageError(f"{path} is not an earlier report: choose another name, or pass --overwrite")
    for path, (content, _) in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    return list(files)


def tables(run: PathLike, *others: PathLike) -> dict[str, "pandas.DataFrame"]:
    """By name: rounds, devices, ledger, layers, candidates and confusion. The column `run` names the run."""
    require_extra("data")
    import pandas

    folders = [Path(one).expanduser() for one in (run, *others)]
    pictures = _named_apart([RunReader(folder).whole() for folder in folders], folders)
    found = {name: table_of_all(pictures, name) for name in TABLE_NAMES}
    return {name: pandas.DataFrame(list(one.rows), columns=one.columns) for name, one in found.items()}


def _named_apart(pictures: Sequence[Picture], folders: Sequence[Path]) -> list[Picture]:
    """By as few of their folders' last parts as tell them apart."""
    parts = [folder.resolve().parts for folder in folders]
    if len(set(parts)) < len(parts):
        raise UsageError("a run is named twice")
    depth = 1
    while len({own[-depth:] for own in parts}) < len(parts):
        depth += 1
    names = [name_of(Path(*own[-depth:])) for own in parts]
    return [replace(one, run=replace(one.run, name=name)) for one, name in zip(pictures, names, strict=True)]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
