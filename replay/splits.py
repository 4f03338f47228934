"""Cuts a shard into windows and divides them between training and test.

Each subject's windows of each class are divided on their own, so it does not matter
which device holds the subject. A window is known by its start in those samples.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from replay.errors import DataError
from replay.shard import UNLABELLED, Samples, Segment, Shard
from replay.task import Task

Method = Literal["strict", "paper"]
Starts = NDArray[np.intp]

VALIDATION_PERCENT = 20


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


def split(
    shard: Shard, task: Task, method: Method, seed: int, validation: bool = False, shots: int = 0
) -> Split:
    """The shard's windows under the run's task. With `validation`, `.test` is cut from the training part.

    A held-out subject gives its first `shots` windows of each class to `.tuning`, and is tested on the rest.
    """
    train_parts, test_parts, few_parts = [], [], []
    for label, runs, train, test in _divide(shard, task, method, seed, validation):
        samples = np.concatenate(runs)
        if shots and shard.held_out:
            few_parts.append(_cut(samples, test[:shots], label, task))
            test = _apart_from(test[:shots], test, task)
        train_parts.append(_cut(samples, train, label, task))
        test_parts.append(_cut(samples, test, label, task))
    training = _join(train_parts, task)
    return Split(training, _join(test_parts, task), _join(few_parts, task) if few_parts else training)


def count_windows(shard: Shard, task: Task, method: Method) -> NDArray[np.int64]:
    """How many windows `split` gives, as [train or test, class], without cutting them."""
    counts = np.zeros((2, len(task.labels)), np.int64)
    for label, _, train, test in _divide(shard, task, method, seed=0, validation=False):
        counts[:, task.labels.index(label)] += len(train), len(test)
    return counts


def _divide(
    shard: Shard, task: Task, method: Method, seed: int, validation: bool
) -> Iterator[tuple[str, list[Samples], Starts, Starts]]:
    """For each subject and class: the label, its runs, and the starts of its training and test windows."""
    if method not in get_args(Method):
        raise DataError(f"split must be 'strict' or 'paper', not {method!r}")
    runs_of: dict[tuple[str, str], list[tuple[Segment, Samples]]] = defaultdict(list)
    for segment, run in shard.for_task(task).runs():
        if segment.label != UNLABELLED and segment.subject not in task.reserved_subjects:
            runs_of[segment.subject, segment.label].append((segment, run))

    for (subject, label), runs in runs_of.items():
        lengths = [segment.length for segment, _ in runs]
        repeated = np.flatnonzero(np.repeat([segment.repeat for segment, _ in runs], lengths))
        ignore_gaps = method == "paper" and task.paper_ignores_gaps
        starts = _window_starts([sum(lengths)] if ignore_gaps else lengths, task)
        if method == "strict":
            starts = _without(repeated, starts, 0, task.window)
        if shard.held_out or subject in task.test_subjects:
            train, test = starts[:0], starts
        elif task.shuffle:
            train, test = _divide_shuffled(starts, task, seed, f"{subject}/{label}")
        else:
            train, test = _divide_in_time(starts, task)
        if method == "strict" or validation:
            train = _apart_from(test, train, task)
        if validation:
            train = _without(repeated, train, 0, task.window)
            train, test = _take_last(train, len(train) * VALIDATION_PERCENT // 100)
            train = _apart_from(test, train, task)
        yield label, [run for _, run in runs], train, test


def _window_starts(run_lengths: list[int], task: Task) -> Starts:
    starts: list[int] = []
    offset = 0
    for length in run_lengths:
        starts += range(offset, offset + length - task.window + 1, task.step)
        offset += length
    return np.array(starts, np.intp)


def _take_last(starts: Starts, count: int) -> tuple[Starts, Starts]:
    return starts[: len(starts) - count], starts[len(starts) - count :]


def _divide_in_time(starts: Starts, task: Task) -> tuple[Starts, Starts]:
    """CA-AFP's rule: the test share is rounded down."""
    rest, test = _take_last(starts, len(starts) * task.test_percent // 100)
    train, _ = _take_last(rest, len(starts) * (task.calibration_percent + task.unused_percent) // 100)
    return train, test


def _divide_shuffled(starts: Starts, task: Task, seed: int, group: str) -> tuple[Starts, Starts]:
    """CovFedAvg's rule: train, calibration, unused and test, with each running total rounded down."""
    shuffled = np.random.default_rng([seed % 2**64, zlib.crc32(group.encode())]).permutation(starts)
    train_percent = 100 - task.test_percent - task.calibration_percent - task.unused_percent
    # Summed as floats, 0.6 + 0.1 + 0.1 is just under 0.8. Gas's published test count depends on that.
    totals = np.cumsum([train_percent / 100, task.calibration_percent / 100, task.unused_percent / 100])
    train_end, _, test_start = (totals * len(starts)).astype(int)
    return shuffled[:train_end], shuffled[test_start if task.test_percent else len(starts) :]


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


def _join(parts: list[Windows], task: Task) -> Windows:
    if not parts:
        return Windows(np.empty((0, task.window, len(task.channels)), np.float32), np.empty(0, np.int64))
    x = np.concatenate([part.x for part in parts], dtype=np.float32)
    return Windows(x, np.concatenate([part.y for part in parts]))
