"""RUN/live/: what the store cannot know of a run, and what its watchers wish it to do.

Files are all that lies between a coordinator and its dashboards, so no watcher can make a round wait.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

FORMAT_VERSION = 1

Stage = Literal["gathering", "training", "paused", "scoring", "finished", "stopped", "failed"]
Attendance = Literal["working", "ready", "joining", "offline", "missing", "spent"]
Wish = Literal["run", "pause", "stop"]


class Seen(msgspec.Struct, array_like=True):
    state: Attendance
    heard_at: float | None = None
    board: str = ""
    train_records: int | None = None
    test_records: int | None = None


class Status(msgspec.Struct, kw_only=True):
    format: int = FORMAT_VERSION
    stage: Stage = "gathering"
    rounds: int = 0
    rounds_done: int = 0
    phase: str = ""  # of the latest round
    loss: float | None = None
    message_bytes: int = 0
    seconds_left: float | None = None  # until the last round ends
    wanted: int = 0  # devices, before training starts
    asked: int = 0  # devices, in the query under way
    devices: dict[str, Seen] = {}
    warnings: list[tuple[float, str]] = []
    error: str = ""

    def count(self, *states: Attendance) -> int:
        return sum(seen.state in states for seen in self.devices.values())


class LiveFolder:
    def __init__(self, run: Path) -> None:
        self.path = run / "live"
        self.status_file = self.path / "status.json"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """For the coordinator. The lock ends with its process, however that ends."""
        self.path.mkdir(exist_ok=True)
        self._clear()
        with self._locked(fcntl.LOCK_EX):
            yield

    def is_held(self) -> bool:
        try:
            with self._locked(fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            return False

    def write(self, status: Status) -> None:
        """Not synced, since it matters only while its writer lives."""
        partial = self.status_file.with_suffix(".partial")
        partial.write_bytes(msgspec.json.encode(status))
        partial.replace(self.status_file)

    def read(self) -> Status | None:
        try:
            status = msgspec.json.decode(self.status_file.read_bytes(), type=Status)
        except (OSError, ValueError, msgspec.DecodeError):  # a power cut may have torn it
            return None
        return status if status.format == FORMAT_VERSION else None

    def remove(self) -> None:
        self._clear()
        with contextlib.suppress(OSError):  # the user may keep files of their own in it
            self.path.rmdir()

    def wish(self) -> Wish:
        if (self.path / "stop").exists():
            return "stop"
        return "pause" if (self.path / "pause").exists() else "run"

    def make_wish(self, wish: Wish) -> None:
        """A stop cannot be taken back."""
        if wish == "run":
            (self.path / "pause").unlink(missing_ok=True)
        else:
            (self.path / wish).touch()

    def _clear(self) -> None:
        for file in (self.status_file, self.path / "pause", self.path / "stop"):
            file.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(lock, how)
            yield
        finally:
            os.close(lock)
