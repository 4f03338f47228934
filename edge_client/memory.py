"""What a device carries from one query of a run to the next, and through a restart."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_client import checked_files
from learn.curve import Curve
from learn.errors import LearnError
from learn.layout import Floats
from replay.shard import Shard
from wire.errors import ProtocolError

_SUFFIX = ".sparsefleet-run"  # only folders named so are ever deleted


class _Stored(NamedTuple):
    round: int
    base: int
    kept: bytes
    control: bytes
    loss: float
    correction: bytes
    variate: bytes


@dataclass(frozen=True)
class Memory:
    """A task returns a new one and never changes the old. Only the variate matters beyond its round."""

    kept: Floats | None = None
    curve: Curve | None = None
    correction: Floats | None = None
    variate: Floats | None = None


class _Version(NamedTuple):
    memory: Memory
    round: int = 0  # in which it was made
    base: int = 0  # the version that this round began with


class RunMemory:
    """By version: the memory that the coordinator last accepted, the one that it may accept next, and the one
    that the round began with, to which it goes back if that round is run again.

    Files go under `parent`. A damaged one counts as missing. Simulated devices end with their coordinator,
    which then runs its round again, so they write only what outlasts a round.
    """

    def __init__(self, run: str, parent: Path | None, *, simulated: bool = False) -> None:
        self.run, self._simulated = run, simulated
        self._folder = parent / f"{run}{_SUFFIX}" if parent else None
        self._versions: dict[int, _Version] = {}
        self._round = self._base = 0
        if parent and self._folder:
            for other_run in set(parent.glob(f"*{_SUFFIX}")) - {self._folder}:
                shutil.rmtree(other_run, ignore_errors=True)
            if not simulated:
                self._folder.mkdir(parents=True, exist_ok=True)
            for path in self._folder.glob("*.memory"):
                with contextlib.suppress(LearnError):
                    self._versions[int(path.stem)] = _restored(checked_files.read(path, _Stored))

    @property
    def versions(self) -> list[int]:
        return list(self._versions)

    def snapshot(self, load: Callable[[], Shard]) -> Shard:
        """The data as it was when the device first joined the run, even if recording has gone on."""
        if self._folder is None or self._simulated:
            return load()
        path = self._folder / "snapshot"
        try:
            return Shard.from_bytes(checked_files.read(path, bytes))
        except (LearnError, FileNotFoundError):
            shard = load()
            checked_files.write(path, shard.to_bytes())
            return shard

    def accepted(self, version: int, round_number: int = 0) -> Memory:
        """Drops the versions that the coordinator will never name."""
        if version and version not in self._versions:
            raise ProtocolError(f"this device has no memory of version {version}")
        named = self._versions.get(version, _Version(Memory()))
        self._round, self._base = round_number, named.base if named.round >= round_number else version
        for other in self._versions.keys() - {version, self._base}:
            del self._versions[other]
            if self._folder:
                (self._folder / f"{other}.memory").unlink(missing_ok=True)
        if self._base != version and (base := self._versions.get(self._base)):
            self._versions[self._base] = base._replace(memory=Memory(variate=base.memory.variate))
        return named.memory

    def propose(self, version: int, memory: Memory) -> None:
        """It follows the version last `accepted`."""
        proposed = _Version(memory, self._round, self._base)
        if self._folder and not (self._simulated and memory.variate is None):
            self._folder.mkdir(parents=True, exist_ok=True)
            checked_files.write(self._folder / f"{version}.memory", _stored(proposed))
        self._versions[version] = proposed

    def clear(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _stored(version: _Version) -> _Stored:
    memory, curve = version.memory, version.memory.curve
    vectors = (memory.kept, curve.control if curve else None, memory.correction, memory.variate)
    kept, control, correction, variate = (b"" if vector is None else vector.tobytes() for vector in vectors)
    loss = curve.local_loss if curve else 0.0
    return _Stored(version.round, version.base, kept, control, loss, correction, variate)


def _restored(stored: _Stored) -> _Version:
    kept, control, correction, variate = (
        np.frombuffer(data, np.float32) if data else None
        for data in (stored.kept, stored.control, stored.correction, stored.variate)
    )
    curve = None if kept is None or control is None else Curve(kept, control, stored.loss)
    return _Version(Memory(kept, curve, correction, variate), stored.round, stored.base)
