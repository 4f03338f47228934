"""Deals whole subjects to devices, and holds some out of training."""

import hashlib
from collections import defaultdict
from dataclasses import replace

import numpy as np

from replay.dataset import numbered_names
from replay.errors import DataError
from replay.shard import Samples, Segment, Shard


def deal(shards: list[Shard], devices: int | None, hold_out: int) -> list[Shard]:
    """Training shards, then evaluation-only ones. Without `devices`, each subject who trains is a device."""
    training = [shard for shard in shards if not shard.evaluation_only]
    evaluating = [shard for shard in shards if shard.evaluation_only]
    hold_out = max(0, hold_out - sum(len(shard.subjects) for shard in shards if shard.held_out))
    if devices in (None, len(training)) and not hold_out:
        return training + evaluating

    subjects = one_shard_per_subject(training)
    if hold_out and hold_out >= len(subjects):
        raise DataError(f"cannot hold out {hold_out} of {len(subjects)} training subjects: one must train")
    # A hash picks the same subjects in every run and version, and a larger hold-out includes a smaller one.
    held = sorted(subjects, key=lambda shard: hashlib.sha256(shard.name.encode()).digest())[:hold_out]
    evaluating += [replace(shard, held_out=True) for shard in held]
    training = sorted(set(subjects) - set(held), key=lambda shard: shard.name)

    if devices is not None and devices > len(training):
        raise DataError(
            f"cannot deal {len(training)} training subjects to {devices} devices: subjects stay whole"
        )
    if devices is not None and devices < len(training):
        training = [
            _assemble(name, [run for shard in training[index::devices] for run in shard.runs()], training[0])
            for index, name in enumerate(numbered_names("d", devices))
        ]
    return training + sorted(evaluating, key=lambda shard: shard.name)


def one_shard_per_subject(shards: list[Shard]) -> list[Shard]:
    runs_of: dict[str, list[tuple[Segment, Samples]]] = defaultdict(list)
    for shard in shards:
        for segment, samples in shard.runs():
            runs_of[segment.subject].append((segment, samples))
    return [_assemble(subject, runs_of[subject], shards[0]) for subject in sorted(runs_of)]


def _assemble(name: str, runs: list[tuple[Segment, Samples]], like: Shard) -> Shard:
    segments, samples = zip(*runs, strict=True)
    return replace(like, name=name, segments=segments, samples=np.concatenate(samples), dropped={})
