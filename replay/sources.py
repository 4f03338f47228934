"""Turns what the user gave as `--data` into a data set."""

import contextlib
from dataclasses import replace
from pathlib import Path

from replay import support_shift, synthetic
from replay.builtin_tasks import UCI_HAR, UCI_HAR_FEATURES
from replay.catalogue import KNOWN_SETS, recognise
from replay.dataset import Dataset
from replay.dealing import deal
from replay.errors import DataError
from replay.fetch import cached
from replay.files import ARCHIVE_SUFFIXES
from replay.shard import Shard, load_shard
from replay.shard_folder import RECORDING_FILE, SHARD_SUFFIX, read_shards, shard_paths
from replay.snapshot import read_snapshot
from replay.task import Task, load_task

GENERATED = {"synthetic": synthetic, "support-shift": support_shift}

_remembered: dict[object, Dataset] | None = None  # the published set last read, if a sweep asks for that


def load_dataset(
    data: str,
    *,
    task: str | Task | None = None,
    features: bool = False,
    devices: int | None = None,
    hold_out: int = 0,
    seed: int = 0,
) -> Dataset:
    """Reads a known name or a path. Training shards come first, then the evaluation-only ones.

    `task` is a name or a task file; without one, `features` picks UCI-HAR's features over its signals.
    `devices` deals whole subjects to that many training devices, after `hold_out` of them are set aside.
    """
    if devices is not None and devices < 1:
        raise DataError(f"the number of devices must be at least 1, not {devices}")
    if hold_out < 0:
        raise DataError(f"the number of subjects to hold out must be at least 0, not {hold_out}")
    wanted = task if isinstance(task, Task) else load_task(task) if task else None
    if path := locate(data):
        found = _read(path, wanted, features)
    else:
        found = GENERATED[data].generate((devices or GENERATED[data].DEFAULT_DEVICES) + hold_out, seed)
    fitted = _fit(found, wanted or found.task)
    return replace(fitted, shards=deal(fitted.shards, devices, hold_out))


def load_device_shard(data: str, device: str, *, task: str | None = None) -> Shard:
    """One shard or live recording, whatever its name, or the shard named `device` in a folder or data set."""
    if path := locate(data):
        if path.is_file() and shard_paths(path):
            return load_shard(path)
        if (path / RECORDING_FILE).is_file():
            return read_snapshot(path)
        # A board need not have the memory for the whole folder.
        own = path / f"{device}{SHARD_SUFFIX}"
        if own.is_file() and (shard := load_shard(own)).name == device:
            return shard
    shards = {shard.name: shard for shard in load_dataset(data, task=task).shards}
    if device not in shards:
        raise DataError(f"{data} has no device {device!r}; it has {', '.join(shards)}")
    return shards[device]


def known_sets_in(data: str) -> dict[str, str]:
    """By name, the built-in sets that `data` is, or holds as a folder of archives; each as `--data`."""
    if data in KNOWN_SETS or not (path := locate(data)):
        return {data: data}
    inside = sorted(path.iterdir()) if path.is_dir() else []
    found: dict[str, str] = {}
    for candidate in [*(one for one in inside if one.name.lower().endswith(ARCHIVE_SUFFIXES)), path]:
        with contextlib.suppress(DataError):
            found.setdefault(recognise(candidate)[0].task.name, str(candidate))
    return found


def keep_published_sets_in_memory() -> None:
    """From now on this process reads an archive only once, until it is asked for another."""
    global _remembered
    _remembered = {}


def locate(data: str) -> Path | None:
    """Where the data lies, after a download if need be. None if it is generated."""
    if data in GENERATED:
        return None
    if data in KNOWN_SETS:
        return cached(KNOWN_SETS[data])
    path = Path(data).expanduser()
    if not data or not (path.is_file() or path.is_dir()):
        names = ", ".join([*KNOWN_SETS, *GENERATED])
        raise DataError(f"data {data!r} not found: it is not a file, a folder or one of {names}")
    return path


def _read(path: Path, wanted: Task | None, features: bool) -> Dataset:
    try:
        if (path / RECORDING_FILE).is_file():
            shard = read_snapshot(path)
            if not shard.segments:
                raise DataError(f"the recording in {path} has no samples yet")
            return Dataset(shard.task, [shard], shard.dropped)
        return read_shards(path) if shard_paths(path) else _read_published(path, wanted, features)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _read_published(path: Path, wanted: Task | None, features: bool) -> Dataset:
    if _remembered and (path, wanted, features) in _remembered:
        return _remembered[path, wanted, features]
    try:
        known, files = recognise(path)
        default = UCI_HAR_FEATURES if features and known.task == UCI_HAR else known.task
        dataset = known.dataset(known.read(files, wanted or default))
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    if _remembered is not None:
        _remembered.clear()
        _remembered[path, wanted, features] = dataset
    return dataset


def _fit(found: Dataset, task: Task) -> Dataset:
    """The data under `task`, without the devices that it gives nothing to train or test on."""
    shards, reserved, dropped = [], [], dict(found.dropped)
    for shard in found.shards:
        if set(shard.subjects) <= set(task.reserved_subjects):
            reason = "the task reserves the subject, for calibration or as unused"
            dropped[reason] = dropped.get(reason, 0) + len(shard.samples)
            reserved.append(shard)
        else:
            shards.append(shard.for_task(task))
    if not shards:
        raise DataError(f"task {task.name} leaves no subject of this data to train or test on")
    return Dataset(task, shards, dropped, reserved)
