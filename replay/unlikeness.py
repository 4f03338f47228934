"""How unlike the devices' training windows are, in the three respects of arXiv:2610.39902."""

from typing import NamedTuple

import numpy as np

from replay.dataset import Dataset
from replay.splits import split


class Unlikeness(NamedTuple):
    """Devices are weighted by their windows."""

    labels: float  # mean total variation between a device's label shares and the pooled ones
    means: float  # root mean square gap between its feature means and the pooled ones, in standard deviations
    gradients: (
        float  # the same for an untrained linear classifier's gradient, as a multiple of the pooled one
    )


def unlikeness(dataset: Dataset) -> Unlikeness | None:
    """Under the strict split, if two devices train. Of a signal, each channel's mean and spread count."""
    task = dataset.task
    classes, counts, sums, squares = len(task.labels), [], [], []
    for shard in dataset.shards:
        if len(train := split(shard, task, "strict", seed=0).train):
            signals = np.ascontiguousarray(train.x.transpose(0, 2, 1))  # sums along a row are far quicker
            features = signals.mean(axis=2, dtype=np.float64)
            if task.window > 1:
                features = np.hstack([features, signals.std(axis=2)])
            counts.append(np.bincount(train.y.astype(np.intp), minlength=classes))
            sums.append(np.eye(classes)[train.y].T @ features)
            squares.append(np.square(features).sum(axis=0))
    if len(counts) < 2:
        return None
    records = np.sum(counts, axis=1)
    weights = records / records.sum()
    shares = counts / records[:, None]  # [device, class]
    moments = sums / records[:, None, None]  # [device, class, feature]: the class's part of the device's mean
    mean = weights @ moments.sum(axis=1)
    spread = np.sqrt(np.maximum(np.sum(squares, axis=0) / records.sum() - mean**2, 0))
    varies = spread > 1e-6 * np.abs(mean) + 1e-30
    moments = (moments - shares[..., None] * mean)[..., varies] / spread[varies]

    # At zero weights every class has probability 1/classes. The last feature is the bias's constant 1.
    with_bias = np.concatenate([moments, shares[..., None]], axis=2)
    gradients = (with_bias.mean(axis=1, keepdims=True) - with_bias).reshape(len(records), -1)
    pooled = weights @ gradients
    return Unlikeness(
        float(weights @ np.abs(shares - weights @ shares).sum(axis=1) / 2),
        float(np.sqrt(weights @ np.square(moments.sum(axis=1)).sum(axis=1) / max(varies.sum(), 1))),
        float(np.sqrt(weights @ np.square(gradients - pooled).sum(axis=1) / (pooled @ pooled or 1))),
    )
