"""Deals a simulation's windows anew, to vary how unlike the devices are.

The split comes first, so every partition trains on the same windows and tests on the same ones.
Subjects who never train stay as they are.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from replay.dataset import Dataset, numbered_names
from replay.errors import DataError
from replay.shard import Segment, Shard
from replay.splits import Method, Windows, join, split

Partition = Literal["subjects", "iid", "dirichlet", "pooled"]
Owners = NDArray[np.intp]  # the device of each window

POOL = "pool"  # the one device that trains under the `pooled` partition


def repartition(
    dataset: Dataset, partition: Partition, alpha: float, method: Method, seed: int, validation: bool = False
) -> Dataset:
    """The result is bound to this split, seed and validation setting."""
    training = [shard for shard in dataset.shards if not shard.evaluation_only]
    if partition == "subjects" or not training:
        return dataset
    task, others = dataset.task, [shard for shard in dataset.shards if shard.evaluation_only]
    splits = [split(shard, task, method, seed, validation) for shard in training]
    train, test = join([one.train for one in splits], task), join([one.test for one in splits], task)
    names, random = [shard.name for shard in training], np.random.default_rng(seed % 2**64)
    trainers = np.repeat(np.arange(len(splits)), [len(one.train) for one in splits])
    testers = np.repeat(np.arange(len(splits)), [len(one.test) for one in splits])
    del splits  # a second copy of every window
    if partition == "iid":
        trainers = random.permutation(trainers)
    elif partition == "pooled":
        if others and len(test):
            raise DataError(
                "the pooled partition cannot tell held-out subjects from the others: hold none out"
            )
        names, trainers, testers = [POOL, *names], np.zeros_like(trainers), testers + 1
    else:
        names, shares = (
            numbered_names("d", len(names)),
            _class_shares(alpha, len(names), len(task.labels), random),
        )
        trainers, testers = _dealt(train.y, shares, random), _dealt(test.y, shares, random)
        if idle := len(names) - len(set(trainers)):
            raise DataError(
                f"a Dirichlet alpha of {alpha:g} leaves {idle} of {len(names)} devices nothing to train on: "
                "raise it, or use fewer devices"
            )

    how = (
        f"a Dirichlet label skew of alpha {alpha:g}"
        if partition == "dirichlet"
        else f"the {partition} partition"
    )
    like = replace(training[0], source=f"{dataset.description}, under {how}", synthetic=dataset.synthetic)
    sides = zip(
        names, _grouped(train, trainers, len(names)), _grouped(test, testers, len(names)), strict=True
    )
    shards = [_shard(name, trains, tests, like) for name, trains, tests in sides if len(trains) + len(tests)]
    shards += [replace(shard, source=like.source) for shard in others]
    if len({shard.name for shard in shards}) < len(shards):
        raise DataError(
            f"the {partition} partition needs the name {names[0]} or a like one, which a subject has"
        )
    return replace(dataset, shards=shards)


def _class_shares(
    alpha: float, devices: int, classes: int, random: np.random.Generator
) -> NDArray[np.float64]:
    """Each device draws a mix of classes, and gets a share of each class in proportion to its draw."""
    if not 0 < alpha <= 1e6:
        raise DataError(f"the Dirichlet alpha must be above 0 and at most 1,000,000, not {alpha:g}")
    mixes = (
        random.dirichlet(np.full(classes, alpha), devices) + 1e-300
    )  # a class that nobody drew must go too
    shares: NDArray[np.float64] = mixes / mixes.sum(axis=0)
    return shares


def _dealt(labels: NDArray[np.int64], shares: NDArray[np.float64], random: np.random.Generator) -> Owners:
    owners = np.zeros(len(labels), np.intp)
    for label, column in enumerate(shares.T):
        windows = random.permutation(np.flatnonzero(labels == label))
        places = (np.arange(len(windows)) + 0.5) / max(len(windows), 1)
        owners[windows] = np.searchsorted(np.cumsum(column)[:-1], places)
    return owners


def _grouped(windows: Windows, owners: Owners, devices: int) -> Iterator[Windows]:
    ends = np.cumsum(np.bincount(owners, minlength=devices))[:-1]
    for own in np.split(np.argsort(owners, kind="stable"), ends):
        yield Windows(windows.x[own], windows.y[own])


def _shard(name: str, train: Windows, test: Windows, like: Shard) -> Shard:
    sides: dict[Literal["train", "test"], Windows] = {"train": train, "test": test}
    segments, runs = [], []
    for side, windows in sides.items():
        for label in np.unique(windows.y):
            runs.append(windows.x[windows.y == label].reshape(-1, len(like.task.channels)))
            segments.append(Segment(name, like.task.labels[label], len(runs[-1]), side=side))
    return replace(like, name=name, samples=np.concatenate(runs), segments=tuple(segments), dropped={})
