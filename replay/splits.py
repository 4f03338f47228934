"""Cuts a shard into windows and divides them between training and test.

Each subject's windows of each class are divided on their own, so it does not matter
which device holds the subject. A window is known by its start in those samples.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from replay.errors import DataError
from replay.shard import UNLABELLED, Samples, Segment, Shard
from replay.task import Task

Method = Literal["strict", "paper"]
Starts = NDArray[np.intp]

VALIDATION_PERCENT = 20
_NONE: Starts = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class Windows:
    x: Samples  # [window, time, channel], in the sensor's own units
    y: NDArray[np.int64]  # positions in the task's labels

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class Split:
    train: Windows
    test: Windows
    tuning: Windows  # what a personal model learns from: `train`, or a held-out subject's few windows


class _Division(NamedTuple):
    """Of one subject's windows of one class."""

    label: str
    runs: list[Samples]
    train: Starts
    test: Starts
    calibration: Starts = _NONE
    unused: Starts = _NONE


def split(
    shard: Shard, task: Task, method: Method, seed: int, validation: bool = False, shots: int = 0
) -> Split:
    """The shard's windows under the run's task. With `validation`, `.test` is cut from the training part.

    A held-out subject gives its first `shots` windows of each class to `.tuning`, and is tested on the rest.
    """
    train_parts, test_parts, few_parts = [], [], []
    shots *= shard.evaluation_only
    if shots and any(segment.repeat for segment in shard.segments):
        method = "strict"  # or a second copy of a tuning window could be tested
    for label, runs, train, test, *_ in _divide(shard, task, method, seed, validation):
        if not len(train) + len(test):
            continue
        samples = np.concatenate(runs)
        if shots:
            few_parts.append(_cut(samples, test[:shots], label, task))
            test = _apart_from(test[:shots], test, task)
        train_parts.append(_cut(samples, train, label, task))
        test_parts.append(_cut(samples, test, label, task))
    training = join(train_parts, task)
    return Split(training, join(test_parts, task), join(few_parts, task) if few_parts else training)


def set_aside(
    shard: Shard, task: Task, method: Method, seed: int, validation: bool = False
) -> tuple[Windows, Windows]:
    """The calibration windows and the unused ones, which `split` gives to neither side."""
    calibration, unused = [], []
    for division in _divide(shard, task, method, seed, validation):
        samples = np.concatenate(division.runs)
        calibration.append(_cut(samples, division.calibration, division.label, task))
        unused.append(_cut(samples, division.unused, division.label, task))
    return join(calibration, task), join(unused, task)


def count_windows(shard: Shard, task: Task, method: Method) -> NDArray[np.int64]:
    """How many windows `split` gives, as [train or test, class], without cutting them."""
    counts = np.zeros((2, len(task.labels)), np.int64)
    for division in _divide(shard, task, method, seed=0, validation=False):
        counts[:, task.labels.index(division.label)] += len(division.train), len(division.test)
    return counts


def _divide(shard: Shard, task: Task, method: Method, seed: int, validation: bool) -> Iterator[_Division]:
    if method not in get_args(Method):
        raise DataError(f"split must be 'strict' or 'paper', not {method!r}")
    runs_of: dict[tuple[str, str], list[tuple[Segment, Samples]]] = defaultdict(list)
    for segment, run in shard.for_task(task).runs():
        if segment.side:
            starts = np.arange(0, segment.length, task.window)
            sides = (starts, _NONE) if segment.side == "train" else (_NONE, starts)
            yield _Division(segment.label, [run], *sides)
        elif segment.label != UNLABELLED:
            runs_of[segment.subject, segment.label].append((segment, run))

    for (subject, label), runs in runs_of.items():
        lengths = [segment.length for segment, _ in runs]
        repeated = np.flatnonzero(np.repeat([segment.repeat for segment, _ in runs], lengths))
        ignore_gaps = method == "paper" and task.paper_ignores_gaps
        starts = _window_starts([sum(lengths)] if ignore_gaps else lengths, task)
        if method == "strict":
            starts = _without(repeated, starts, 0, task.window)
        train = calibration = unused = test = _NONE
        if subject in task.calibration_subjects:
            calibration = starts
        elif subject in task.unused_subjects:
            unused = starts
        elif shard.held_out or subject in task.test_subjects:
            test = starts
        elif task.shuffle:
            train, calibration, unused, test = _divide_shuffled(starts, task, seed, f"{subject}/{label}")
        else:
            train, calibration, unused, test = _divide_in_time(starts, task)
        if method == "strict" or validation:
            train, calibration, unused = (
                _apart_from(test, own, task) for own in (train, calibration, unused)
            )
        if validation:
            train = _without(repeated, train, 0, task.window)
            train, test = _take_last(train, len(train) * VALIDATION_PERCENT // 100)
            train, calibration, unused = (
                _apart_from(test, own, task) for own in (train, calibration, unused)
            )
        yield _Division(label, [run for _, run in runs], train, test, calibration, unused)


def _window_starts(run_lengths: list[int], task: Task) -> Starts:
    starts: list[int] = []
    offset = 0
    for length in run_lengths:
        starts += range(offset, offset + length - task.window + 1, task.step)
        offset += length
    return np.array(starts, np.intp)


def _take_last(starts: Starts, count: int) -> tuple[Starts, Starts]:
    return starts[: len(starts) - count], starts[len(starts) - count :]


def _divide_in_time(starts: Starts, task: Task) -> list[Starts]:
    """CA-AFP's rule: the test share is rounded down. Train, calibration, unused and test."""
    rest, test = _take_last(starts, len(starts) * task.test_percent // 100)
    train, aside = _take_last(rest, len(starts) * (task.calibration_percent + task.unused_percent) // 100)
    return [train, *_take_last(aside, len(starts) * task.unused_percent // 100), test]


def _divide_shuffled(starts: Starts, task: Task, seed: int, group: str) -> list[Starts]:
    """CovFedAvg's rule: train, calibration, unused and test, with each running total rounded down."""
    shuffled = np.random.default_rng([seed % 2**64, zlib.crc32(group.encode())]).permutation(starts)
    train_percent = 100 - task.test_percent - task.calibration_percent - task.unused_percent
    # Summed as floats, 0.6 + 0.1 + 0.1 is just under 0.8. Gas's published test count depends on that.
    totals = np.cumsum([train_percent / 100, task.calibration_percent / 100, task.unused_percent / 100])
    train_end, unused_start, test_start = (totals * len(starts)).astype(int)
    return np.split(shuffled, [train_end, unused_start, test_start if task.test_percent else len(starts)])


def _apart_from(protected: Starts, starts: Starts, task: Task) -> Starts:
    """Those of `starts` whose windows share no raw sample with a protected window."""
    reach = task.window + task.record_overlap
    return _without(np.sort(protected), starts, 1 - reach, reach)


def _without(marks: Starts, starts: Starts, low: int, high: int) -> Starts:
    """Those of `starts` with none of the sorted `marks` in [start + low, start + high)."""
    clear: Starts = starts[np.searchsorted(marks, starts + low) == np.searchsorted(marks, starts + high)]
    return clear


def _cut(samples: Samples, starts: Starts, label: str, task: Task) -> Windows:
    x = samples.take(starts[:, None] + np.arange(task.window), axis=0)
    return Windows(x, np.full(len(starts), task.labels.index(label), np.int64))


def join(parts: list[Windows], task: Task) -> Windows:
    if not parts:
        return Windows(np.empty((0, task.window, len(task.channels)), np.float32), np.empty(0, np.int64))
    x = np.concatenate([part.x for part in parts], dtype=np.float32)
    return Windows(x, np.concatenate([part.y for part in parts]))
