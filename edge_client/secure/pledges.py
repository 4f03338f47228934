"""The one set of devices with which each contribution may be summed. It outlasts restarts and the run."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from learn.errors import LearnError

FORMAT_VERSION = 1
FILE_NAME = "pledges.db"


class Pledge(NamedTuple):
    devices: bytes  # a digest of their names
    manner: bytes  # a digest of how they are added up


class Pledges:
    """A simulated device is not `synced`: it survives being killed, but not a power cut."""

    def __init__(self, folder: Path, *, synced: bool) -> None:
        self._path, self._synced = folder / FILE_NAME, synced

    def on(self, subjects: Sequence[bytes]) -> set[Pledge]:
        with self._open() as database:
            query = "SELECT devices, manner FROM pledges WHERE subject = ?"
            return {Pledge(*row) for subject in subjects for row in database.execute(query, (subject,))}

    def make(self, pledge: Pledge, subjects: Sequence[bytes], unless_pledged: Sequence[bytes] = ()) -> None:
        with self._open() as database, database:
            for verb, some in (("REPLACE", subjects), ("INSERT OR IGNORE", unless_pledged)):
                database.executemany(
                    f"{verb} INTO pledges VALUES (?, ?, ?)", [(one, *pledge) for one in some]
                )

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(self._path)) as database:
                database.execute(f"PRAGMA synchronous = {'EXTRA' if self._synced else 'OFF'}")
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if not version:
                    database.executescript(
                        "BEGIN; CREATE TABLE pledges (subject BLOB PRIMARY KEY, devices BLOB, manner BLOB) "
                        f"WITHOUT ROWID; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                    )
                elif version != FORMAT_VERSION:
                    raise LearnError(f"{self._path} has format {version}: upgrade sparsefleet to open it")
                yield database
        except sqlite3.DatabaseError as error:
            raise LearnError(
                f"cannot use {self._path} ({error}), so this device joins no secure sum"
            ) from None
