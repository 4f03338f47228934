"""A fleet on disk. A change is one atomic write of `fleet.json`; the other files then follow from it."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from coordinator.enrolment.broker_files import broker_files
from coordinator.enrolment.record import FORMAT, Fleet
from coordinator.errors import RunError
from replay.durable import write_atomically
from replay.errors import DataError
from replay.folder_lock import exclusive
from wire.bundle import from_json, to_json

_LOCK_SECONDS = 30.0
_APPLY_SECONDS = 15.0
_RETRY_SECONDS = 0.02


class FleetFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.broker = self.path / "broker"
        self._bundles = self.path / "bundles"
        self._record = self.path / "fleet.json"
        self._served = self.broker / "served-revision"
        self._loaded: tuple[tuple[int, int, int], Fleet] | None = None

    def bundle_path(self, name: str) -> Path:
        return self._bundles / f"{name}.bundle"

    def current(self) -> Fleet:
        """Costs one `stat`, unless the fleet has changed."""
        try:
            found = self._record.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise RunError(
                f"there is no fleet in {self.path}: run `sparsefleet fleet init`, or pass --fleet DIR"
            ) from None
        stamp = (found.st_ino, found.st_mtime_ns, found.st_size)
        if not self._loaded or self._loaded[0] != stamp:
            self._loaded = stamp, self._read()
        return self._loaded[1]

    def key_of(self, name: str) -> bytes | None:
        board = self.current().boards.get(name)
        return board.key if board else None

    def create(self, fleet: Fleet) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        with self._lock():
            if any(self.path.iterdir()):
                what = "holds a fleet already" if self._record.exists() else "is not empty"
                raise RunError(f"{self.path} {what}: choose another folder with --fleet")
            self.path.chmod(0o700)
            self._commit(fleet)

    def delegate_to(self, copy: "FleetFolder") -> None:
        """Makes or refreshes a copy that can run the fleet, but cannot pose as one board to another."""
        fleet = replace(self.current(), signing_key=None)
        if not copy._record.exists():
            copy.create(fleet)
            return
        with copy.changing() as older:
            if older.signing_key or older.name != fleet.name:
                raise RunError(f"{copy.path} is not a delegated copy of this fleet: choose another folder")
            vars(older).update(vars(fleet), revision=max(older.revision, fleet.revision))

    @contextlib.contextmanager
    def changing(self) -> Iterator[Fleet]:
        """Commits unless the block raises, and returns once a running `fleet serve` has taken it up."""
        self.current()
        was_served = self.served_revision() is not None
        with self._lock():
            fleet = self._read()
            yield fleet
            fleet.revision += 1
            self._commit(fleet)
        give_up = time.monotonic() + _APPLY_SECONDS
        while (served := self.served_revision()) is not None and served < fleet.revision:
            if time.monotonic() > give_up:
                raise RunError("the change is saved, but `fleet serve` has not taken it up: restart that")
            time.sleep(_RETRY_SECONDS)
        if was_served and served is None:
            raise RunError("the change is saved, but `fleet serve` stopped on it: see its log")

    @contextlib.contextmanager
    def settled(self) -> Iterator[Fleet]:
        """Holds off changes, with every file up to date even if the last change was cut short."""
        with self._lock():
            fleet = self._read()
            self._write_derived(fleet)
            yield fleet

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        with _locked(self.broker, "`fleet serve`", patience=0.5):
            self.mark_served(-1)
            yield

    def mark_served(self, revision: int) -> None:
        _write_private(self._served, str(revision).encode())

    def served_revision(self) -> int | None:
        """None if no `fleet serve` is running on this folder."""
        if not self._served.exists():
            return None
        # Patient, since another process may be holding the lock just to ask the same.
        with contextlib.suppress(DataError), _locked(self.broker, "", patience=2 * _RETRY_SECONDS):
            return None
        return int(self._served.read_text())

    def visiting(self) -> contextlib.AbstractContextManager[None]:
        """Visitors share a certificate, so they take turns."""
        return _locked(self.path / "visits", "`fleet status`")

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Unlike a claim on the broker, this also holds while the broker is down."""
        return _locked(self.path / "visits" / "run", "coordinator", patience=0)

    def watching(self) -> contextlib.AbstractContextManager[None]:
        """Dashboards share a certificate, so a second one would push the first off the broker."""
        return _locked(self.path / "visits" / "dashboard", "dashboard of this fleet", patience=0)

    def _lock(self) -> contextlib.AbstractContextManager[None]:
        return _locked(self.path, "fleet command")

    def _read(self) -> Fleet:
        return from_json(self._record.read_bytes(), Fleet, FORMAT, self._record)

    def _commit(self, fleet: Fleet) -> None:
        _write_private(self._record, to_json(fleet))
        self._write_derived(fleet)

    def _write_derived(self, fleet: Fleet) -> None:
        wanted = {self.broker / name: text.encode() for name, text in broker_files(fleet).items()}
        if fleet.signing_key:
            wanted |= {self.bundle_path(name): to_json(fleet.bundle(name)) for name in fleet.boards}
        wanted[self.path / ".gitignore"] = b"*\n"
        for stale in set(self._bundles.glob("*.bundle")) - wanted.keys():
            stale.unlink()
        for path, content in wanted.items():
            if not path.exists() or path.read_bytes() != content:
                _write_private(path, content)
        for lock in ("visits", "visits/run", "visits/dashboard"):  # so that a coordinator need not write here
            (self.path / lock).mkdir(0o700, exist_ok=True)


def _write_private(path: Path, content: bytes) -> None:
    before = os.umask(0o077)  # private from its first byte, which a later chmod would not be
    try:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, content)
    finally:
        os.umask(before)


@contextlib.contextmanager
def _locked(folder: Path, program: str, patience: float = _LOCK_SECONDS) -> Iterator[None]:
    folder.mkdir(0o700, exist_ok=True)
    give_up = time.monotonic() + patience
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(exclusive(folder, program))
                break
            except DataError:
                if time.monotonic() > give_up:
                    raise
                time.sleep(_RETRY_SECONDS)
        yield
