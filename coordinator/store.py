"""The run store, RUN/run.db: one SQLite file in which a round is one transaction."""

import contextlib
import io
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import GenericAlias
from typing import Any, TypeVar

import msgspec
import numpy as np

from coordinator.errors import NoRun, RunError
from coordinator.ledger import Entry, Named
from coordinator.recipe import Recipe
from coordinator.strategies.base import State
from learn.mask import Mask
from learn.model import Model
from replay.task import Task

FORMAT_VERSION = 1
FILE_NAME = "run.db"

_JSON_COLUMNS = ("models", "down", "up", "traffic", "vitals")
_COLUMNS = Entry.__struct_fields__
_FIELDS = msgspec.structs.fields(Entry)
_ROWS_AT_ONCE = 250
_JSON_PLACES = [_COLUMNS.index(name) for name in _JSON_COLUMNS]
_WRITE_ENTRY = f"REPLACE INTO ledger ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
# A fact that has not changed is not written again.
_WRITE_FACT = "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET json = ?2 WHERE json != ?2"
_ENCODER = msgspec.json.Encoder(enc_hook=lambda array: array.tolist())
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE rounds (number INTEGER PRIMARY KEY, seconds REAL NOT NULL, notes TEXT NOT NULL);
CREATE TABLE models (cluster INTEGER PRIMARY KEY, model BLOB NOT NULL);
CREATE TABLE arrays (name TEXT PRIMARY KEY, npy BLOB NOT NULL);
CREATE TABLE masks (digest TEXT, size INTEGER, bits BLOB NOT NULL, PRIMARY KEY (digest, size));
CREATE TABLE ledger (
    exchange INTEGER PRIMARY KEY, round INTEGER, device TEXT, task TEXT, time REAL, outcome TEXT,
    superseded INTEGER, session INTEGER, models TEXT, down TEXT, up TEXT, traffic TEXT,
    continues INTEGER, bound INTEGER, gradient_evaluations INTEGER, seconds REAL, trouble TEXT, vitals TEXT
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

T = TypeVar("T")


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What a run was started with."""

    run: str
    recipe_name: str
    recipe: Recipe
    task: Task
    data: str  # described in one line
    synthetic: bool


class Enrolment(msgspec.Struct, frozen=True):
    train_records: int
    test_records: int
    snapshot: str  # empty once any data is welcome again
    origins: tuple[str, ...] = ()  # digests of the imported files that it trains on
    board: str = ""  # what it says it is


class Round(msgspec.Struct):
    number: int
    seconds: float
    notes: dict[str, Any]


@contextlib.contextmanager
def open_store(folder: Path, *, write: bool = False) -> Iterator["Store"]:
    path = folder / FILE_NAME
    if not write and not path.is_file():
        raise NoRun(f"{folder} holds no run: there is no {FILE_NAME} in it")
    try:
        # A kill can leave a journal, which SQLite must roll back before it reads, and cannot under "ro".
        reading = "rw" if (folder / f"{FILE_NAME}-journal").exists() else "ro"
        uri = f"{path.resolve().as_uri()}?mode={'rwc' if write else reading}"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if not (version or write):
                raise NoRun(f"{folder} holds no run: its {FILE_NAME} was never filled")
            if version not in (0, FORMAT_VERSION):
                raise RunError(f"{path} has format {version}; this sparsefleet reads format {FORMAT_VERSION}")
            if write:
                # The log lets readers in during a run, and survives a killed process without a sync.
                database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
                database.executescript("" if version else _SCHEMA)
            try:
                yield Store(database)
            finally:
                if write:  # back to one self-contained file, unless a reader has it open
                    with contextlib.suppress(sqlite3.OperationalError):
                        database.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise RunError(f"cannot use {path}: {error}") from None


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def fact(self, name: str, kind: type[T]) -> T | None:
        row = self._database.execute("SELECT json FROM facts WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0], type=kind) if row and row[0] != "null" else None

    def setup(self) -> Setup:
        setup = self.fact("setup", Setup)
        if setup is None:
            raise RunError("this run never started")
        return setup

    def set_facts(self, **facts: object) -> None:
        with self._durably():
            self._set_facts(facts)

    def clear(self) -> None:
        with self._durably():
            for table in ("facts", "rounds", "models", "arrays", "masks", "ledger"):
                self._database.execute(f"DELETE FROM {table}")

    def commit_round(self, number: int, seconds: float, state: State, **facts: object) -> None:
        execute = self._database.execute
        with self._durably():
            execute("INSERT INTO rounds VALUES (?, ?, ?)", (number, seconds, _json(state.notes)))
            self._set_facts({"cluster_of": state.cluster_of, **facts})
            execute("DELETE FROM models")
            for cluster, model in enumerate(state.models):
                execute("INSERT INTO models VALUES (?, ?)", (cluster, model.to_bytes()))
            execute("DELETE FROM arrays")
            for name, array in state.arrays.items():
                np.save(npy := io.BytesIO(), array, allow_pickle=False)
                execute("INSERT INTO arrays VALUES (?, ?)", (name, npy.getbuffer()))

    def last_round(self) -> int | None:
        """Round 0 is the start: the devices and the untrained model."""
        last: int | None = self._database.execute("SELECT max(number) FROM rounds").fetchone()[0]
        return last

    def rounds(self, after: int = 0) -> list[Round]:
        rows = self._database.execute("SELECT * FROM rounds WHERE number > ? ORDER BY number", (after,))
        return [Round(number, seconds, msgspec.json.decode(notes)) for number, seconds, notes in rows]

    def state(self) -> State:
        execute = self._database.execute
        return State(
            [Model.from_bytes(blob) for (blob,) in execute("SELECT model FROM models ORDER BY cluster")],
            self.fact("cluster_of", dict[str, int]) or {},
            {name: np.load(io.BytesIO(npy)) for name, npy in execute("SELECT * FROM arrays")},
        )

    def write_entries(self, entries: Sequence[Entry], models: Sequence[Model] = ()) -> None:
        masks = ((model.digests.mask.hex(), model.mask.size, model.mask.blob) for model in models)
        with self._database:
            self._database.executemany(_WRITE_ENTRY, map(_row, entries))
            self._database.executemany("INSERT OR IGNORE INTO masks VALUES (?, ?, ?)", masks)

    def supersede_after(self, number: int) -> None:
        with self._database:
            self._database.execute(
                "UPDATE ledger SET superseded = 1 WHERE round > ? AND task != 'Welcome'", (number,)
            )

    def entries(self, after: int = 0) -> Iterator[Entry]:
        query = f"SELECT {', '.join(_COLUMNS)} FROM ledger WHERE exchange > ? ORDER BY exchange"
        cursor = self._database.execute(query, (after,))
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield from map(Entry, *map(_decoded, _FIELDS, zip(*rows, strict=True)))

    def mask(self, named: Named) -> Mask | None:
        query = "SELECT bits FROM masks WHERE digest = ? AND size = ?"
        row = self._database.execute(query, (named.mask, named.size)).fetchone()
        return Mask.from_blob(row[0], named.size) if row else None

    def last_exchange(self) -> int:
        return self._database.execute("SELECT max(exchange) FROM ledger").fetchone()[0] or 0

    def message_bytes(self) -> int:
        """Of every request and reply that arrived."""
        query = "SELECT total(json_extract(down, ?1)) + total(json_extract(up, ?1)) FROM ledger"
        return int(self._database.execute(query, ("$.packets",)).fetchone()[0])

    def last_replies(self) -> dict[str, tuple[int, int]]:
        """By device: the session and exchange of its latest reply."""
        query = "SELECT device, session, max(exchange) FROM ledger WHERE traffic != 'null' GROUP BY device"
        return {device: (session, exchange) for device, session, exchange in self._database.execute(query)}

    def longest_seconds(self) -> dict[str, float]:
        """By device: the longest that it was seen to work on one request."""
        return dict(self._database.execute("SELECT device, max(seconds) FROM ledger GROUP BY device"))

    def _set_facts(self, facts: dict[str, object]) -> None:
        rows = ((name, _json(value)) for name, value in facts.items())
        self._database.executemany(_WRITE_FACT, rows)

    @contextlib.contextmanager
    def _durably(self) -> Iterator[None]:
        """A transaction that also outlasts a power cut."""
        self._database.execute("PRAGMA synchronous = FULL")
        with self._database:
            yield
        self._database.execute("PRAGMA synchronous = NORMAL")


def _json(value: object) -> str:
    return _ENCODER.encode(value).decode()


def _decoded(field: msgspec.structs.FieldInfo, column: Sequence[Any]) -> Iterable[Any]:
    if field.name in _JSON_COLUMNS:
        return map(msgspec.json.Decoder(field.type).decode, map(str, column))
    checked: list[Any] = msgspec.convert(column, GenericAlias(list, field.type), strict=False)
    return checked


def _row(entry: Entry) -> list[object]:
    row = list(msgspec.structs.astuple(entry))
    for place in _JSON_PLACES:
        row[place] = _json(row[place])
    return row
