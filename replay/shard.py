"""One device's data, as continuous samples, and the file format that carries it."""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from replay.durable import write_atomically
from replay.errors import DataError
from replay.task import Task

Samples = NDArray[np.float32]

UNLABELLED = ""  # the label of samples that are kept but give no windows to train or test on

SHARD_MAGIC = b"SFSHARD\0"
SHARD_FORMAT = 1
_PREFIX = struct.Struct("<8sIIQ")  # magic, format, header bytes, sample bytes
_CHECKSUM = struct.Struct("<I")


class Segment(msgspec.Struct, frozen=True, array_like=True):
    """An unbroken run of one subject's samples under one label. A gap in time starts a new one."""

    subject: str
    label: str
    length: int
    repeat: bool = False  # a second copy of earlier samples, which only the paper split uses
    # Known only for the user's own recordings.
    real_hz: float = 0.0  # the rate at which the sensor delivered the samples
    gap_seconds: float | None = None  # of a gap just before; 0 if its length is unknown
    continues: bool = False  # it follows the segment before without a break: only the label changed
    origin: str = ""  # the digest of the CSV file that it was imported from
    # Set only by a simulation's partition: the samples are whole windows end to end, already on this side.
    side: Literal["", "train", "test"] = ""


class _Header(msgspec.Struct):
    name: str
    task: Task
    segments: tuple[Segment, ...]
    source: str
    synthetic: bool
    held_out: bool
    dropped: dict[str, int] = {}


@dataclass(frozen=True, eq=False)
class Shard:
    name: str
    task: Task
    samples: Samples  # [sample, channel]: the segments end to end, each subject's in time order
    segments: tuple[Segment, ...]
    source: str = ""  # one line on where the samples came from
    synthetic: bool = False
    held_out: bool = False  # every window is a test window
    dropped: dict[str, int] = field(default_factory=dict)  # reason -> rows that its import left out

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", self.name):
            raise DataError(f"device name {self.name!r} must be 1 to 32 letters, digits, '_' or '-'")
        lengths = [segment.length for segment in self.segments]
        if min(lengths, default=1) < 1 or self.samples.shape != (sum(lengths), len(self.task.channels)):
            raise DataError(f"the samples of {self.name} do not match its segments and channels")
        if not np.isfinite(self.samples).all():
            raise DataError(f"the samples of {self.name} include values that are not finite")
        if unknown := sorted({segment.label for segment in self.segments} - {*self.task.labels, UNLABELLED}):
            raise DataError(f"the data has labels that task {self.task.name} lacks: {_some(unknown)}")

    @property
    def subjects(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(segment.subject for segment in self.segments))

    @property
    def evaluation_only(self) -> bool:
        """Whether this device never trains, because it is held out or its task only tests its subjects."""
        return self.held_out or all(
            segment.side == "test" or segment.subject in self.task.test_subjects for segment in self.segments
        )

    def runs(self) -> Iterator[tuple[Segment, Samples]]:
        """Each segment with its samples, in order."""
        start = 0
        for segment in self.segments:
            yield segment, self.samples[start : start + segment.length]
            start += segment.length

    def for_task(self, task: Task) -> "Shard":
        """The same data with that task's channels, in its order; DataError if it cannot serve the task."""
        if task == self.task:
            return self
        column_of = {channel: column for column, channel in enumerate(self.task.channels)}
        if missing := [channel for channel in task.channels if channel not in column_of]:
            raise DataError(
                f"task {task.name} needs channels that the data lacks: {_some(missing)} "
                f"(it has {_some(self.task.channels)})"
            )
        columns = [column_of[channel] for channel in task.channels]
        for channel, unit, column in zip(task.channels, task.units, columns, strict=True):
            if unit != self.task.units[column]:
                raise DataError(
                    f"task {task.name} needs {channel} in unit {unit!r}, "
                    f"but the data has it in {self.task.units[column]!r}"
                )
        if task.rate_hz != self.task.rate_hz:
            raise DataError(
                f"task {task.name} needs a rate of {task.rate_hz:g} Hz, "
                f"but the data has {self.task.rate_hz:g} Hz"
            )
        return replace(self, task=task, samples=self.samples.take(columns, axis=1))

    def to_bytes(self) -> bytes:
        header = msgspec.json.encode(
            _Header(
                self.name, self.task, self.segments, self.source, self.synthetic, self.held_out, self.dropped
            )
        )
        samples = self.samples.astype("<f4", copy=False).tobytes()
        body = _PREFIX.pack(SHARD_MAGIC, SHARD_FORMAT, len(header), len(samples)) + header + samples
        return body + _CHECKSUM.pack(zlib.crc32(body))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Shard":
        if not SHARD_MAGIC.startswith(data[: len(SHARD_MAGIC)]):
            raise DataError("not a shard: `sparsefleet data split` writes those")
        if len(data) < _PREFIX.size:
            raise DataError(f"the shard is truncated: it has only {len(data)} bytes")
        _, version, header_size, samples_size = _PREFIX.unpack_from(data)
        if version != SHARD_FORMAT:
            raise DataError(f"the shard has format {version}; this version reads format {SHARD_FORMAT}")
        samples_at = _PREFIX.size + header_size
        checksum_at = samples_at + samples_size
        if len(data) < (size := checksum_at + _CHECKSUM.size):
            raise DataError(f"the shard is truncated: it has {len(data):,} of {size:,} bytes")
        view = memoryview(data)
        if view[checksum_at:] != _CHECKSUM.pack(zlib.crc32(view[:checksum_at])):
            raise DataError("the shard is corrupt: its checksum does not match")
        try:
            header = msgspec.json.decode(view[_PREFIX.size : samples_at], type=_Header)
            samples = np.frombuffer(view[samples_at:checksum_at], "<f4").reshape(
                -1, len(header.task.channels)
            )
        except (msgspec.DecodeError, ValueError) as error:
            raise DataError(f"the shard is corrupt: {error}") from None
        return cls(samples=samples.astype(np.float32), **msgspec.structs.asdict(header))


def _some(names: Sequence[str], most: int = 9) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def save_shard(shard: Shard, path: str | Path) -> None:
    write_atomically(Path(path), shard.to_bytes())


def load_shard(path: str | Path) -> Shard:
    try:
        return Shard.from_bytes(Path(path).read_bytes())
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
