"""The text that `data info` prints."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from replay.dataset import Dataset
from replay.shard import UNLABELLED, Segment
from replay.splits import Method, count_windows
from replay.task import Task
from replay.unlikeness import unlikeness

METHODS: tuple[Method, ...] = ("strict", "paper")
MAX_DEVICES_LISTED = 50
_COLUMNS = [f"{method} {side}" for method in METHODS for side in ("train", "test")]


def summarise(dataset: Dataset) -> str:
    task, shards = dataset.task, dataset.shards
    counts = np.zeros((len(shards), len(task.labels), len(_COLUMNS)), np.int64)
    for index, shard in enumerate(shards):
        # No count depends on the seed, and none needs the samples of the windows.
        sides = [side for method in METHODS for side in count_windows(shard, task, method)]
        counts[index] = np.transpose(sides)

    classes: list[list[str | int]]
    classes = [[label, *row] for label, row in zip(task.labels, counts.sum(axis=0).tolist(), strict=True)]
    classes.append(["all", *counts.sum(axis=(0, 1)).tolist()])
    segments = [segment for shard in shards for segment in shard.segments]
    devices: list[list[str | int]] = [
        [shard.name + _subject_note(shard.name, shard.subjects, shard.evaluation_only), *row]
        for shard, row in zip(shards[:MAX_DEVICES_LISTED], counts.sum(axis=1).tolist(), strict=False)
    ]
    unlisted = len(shards) - len(devices)
    dropped = [f"Dropped:  {count:,} ({reason})" for reason, count in dataset.dropped.items()]
    repeated = sum(segment.length for segment in segments if segment.repeat)
    lines = [
        f"Data:     {dataset.description}",
        f"Task:     {_task_line(task)}",
        f"Subjects: {len({subject for shard in shards for subject in shard.subjects}):,}",
        f"Devices:  {fleet_line(dataset)}",
        f"Samples:  {sum(len(shard.samples) for shard in shards):,}",
        *(_timing_lines(segments, task) if task.rate_hz else []),
        f"Windows:  {counts[..., :2].sum():,} strict, {counts[..., 2:].sum():,} paper",
        *([f"Repeated: {repeated:,} samples, which the strict split leaves out"] if repeated else []),
        *_unlikeness_lines(dataset),
        *(dropped or ["Dropped:  nothing"]),
        "",
        *_table("class", classes),
        "",
        *_table("device", devices),
        *([f"and {unlisted:,} more devices"] if unlisted else []),
    ]
    return "\n".join(lines)


def _timing_lines(segments: list[Segment], task: Task) -> list[str]:
    samples: Counter[str] = Counter()
    for segment in segments:
        samples[segment.label] += segment.length
    labels = [*task.labels, *([UNLABELLED] if samples[UNLABELLED] else [])]
    minutes = ", ".join(
        f"{label or '(no label)'} {samples[label] / task.rate_hz / 60:,.2f}" for label in labels
    )
    lines = [f"Minutes:  {minutes}"]
    if measured := [segment for segment in segments if segment.real_hz]:
        rates = [segment.real_hz for segment in measured]
        rate = np.average(rates, weights=[segment.length for segment in measured])
        spread = f" (from {min(rates):.1f} to {max(rates):.1f})" if max(rates) > 1.05 * min(rates) else ""
        lines.append(f"Rate:     {rate:.2f} Hz as recorded{spread}; the task has {task.rate_hz:g} Hz")
    gaps = [segment.gap_seconds for segment in segments if segment.gap_seconds is not None]
    if gaps or measured:
        lengths = f", {sum(gaps):,.1f} s in all, the longest {max(gaps):,.1f} s" if any(gaps) else ""
        lines.append(f"Gaps:     {len(gaps) or 'none'}{lengths}")
    return lines


def _unlikeness_lines(dataset: Dataset) -> list[str]:
    if not (unlike := unlikeness(dataset)):
        return []
    return [
        f"Unlike:   labels {unlike.labels:.3f} (total variation), "
        f"feature means {unlike.means:.3f} (standard deviations), "
        f"gradients {unlike.gradients:.3f} (times the pooled one)"
    ]


def fleet_line(dataset: Dataset) -> str:
    evaluating = sum(shard.evaluation_only for shard in dataset.shards)
    return f"{len(dataset.shards) - evaluating:,} training, {evaluating:,} evaluation only"


def _task_line(task: Task) -> str:
    if task.rate_hz == 0:
        return f"{task.name}, records of {len(task.channels)} features"
    channels = ", ".join(
        f"{channel} [{unit}]" for channel, unit in zip(task.channels, task.units, strict=True)
    )
    return (
        f"{task.name}, windows of {task.window} every {task.step} samples at {task.rate_hz:g} Hz: {channels}"
    )


def _subject_note(device: str, subjects: tuple[str, ...], evaluation_only: bool) -> str:
    notes = [] if subjects == (device,) else [" ".join(subjects)]
    notes += ["evaluation only"] if evaluation_only else []
    return f" ({', '.join(notes)})" if notes else ""


def _table(heading: str, rows: Sequence[Sequence[str | int]]) -> list[str]:
    cells = [[heading, *_COLUMNS]] + [[str(name), *(f"{count:,}" for count in row)] for name, *row in rows]
    width = max(len(name) for name, *_ in cells)
    return [name.ljust(width) + "".join(cell.rjust(14) for cell in row) for name, *row in cells]
