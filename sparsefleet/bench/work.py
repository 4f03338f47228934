"""The work that both sides are given, and its data in the form that each reads."""

import os
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from replay.dataset import Dataset
from replay.errors import DataError
from replay.shard import Segment, Shard
from replay.shard_folder import write_shards
from replay.splits import Method, split
from sparsefleet.recipes import load_recipe

RECIPE = "fedavg"
# Flower's FedAvg has no scaler and no personal models, and ours is not to test between rounds either.
SETTINGS = {"scaling": "none", "fine_tune_epochs": 0, "monitor": False}
_SHORTEST_WINDOW = 4  # the paper CNN halves it twice


class Work(msgspec.Struct, frozen=True, kw_only=True):
    data: str  # a folder that `prepare` filled
    devices: list[str]
    rounds: int
    cohort: int
    epochs: int
    batch: int
    rate: float
    channels: int
    window: int
    classes: int
    flower_python: str | None

    @property
    def shards(self) -> Path:
        return Path(self.data, "shards")

    @property
    def token_shards(self) -> Path:
        """With one window each, for a round with as little training as a device can be asked for."""
        return Path(self.data, "token-shards")

    @property
    def arrays(self) -> Path:
        return Path(self.data, "arrays")

    def among(self, count: int, *, rounds: int) -> "Work":
        """For the first devices only, all of them in every round."""
        devices = self.devices[:count]
        return msgspec.structs.replace(self, devices=devices, cohort=len(devices), rounds=rounds)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def prepare(dataset: Dataset, folder: Path, rounds: int, flower_python: str | None) -> Work:
    task = dataset.task
    if task.window < _SHORTEST_WINDOW:
        raise DataError(f"the paper CNN needs windows of a signal, which task {task.name} does not have")
    recipe = load_recipe(RECIPE, task, SETTINGS)
    shards = write_arrays(dataset, folder / "arrays", recipe.split, recipe.seed)
    if len(shards) < 2:
        raise DataError("this needs two or more devices that have both training and test windows")
    work = Work(
        data=str(folder),
        devices=[shard.name for shard in shards],
        rounds=rounds,
        cohort=min(recipe.cohort, len(shards)),
        epochs=recipe.epochs,
        batch=recipe.batch,
        rate=recipe.learning_rate,
        channels=len(task.channels),
        window=task.window,
        classes=len(task.labels),
        flower_python=flower_python,
    )
    write_shards(Dataset(task, shards), work.shards)
    write_shards(Dataset(task, [_token(shard) for shard in shards]), work.token_shards)
    return work


def write_arrays(dataset: Dataset, folder: Path, method: Method, seed: int) -> list[Shard]:
    """0.npz, 1.npz and so on, with the very windows of each device that trains and tests. Returns those."""
    folder.mkdir()
    written: list[Shard] = []
    for shard in dataset.shards:
        windows = split(shard, dataset.task, method, seed)
        train, test = windows.train, windows.test
        if len(train) and len(test):
            np.savez(
                folder / str(len(written)), train_x=train.x, train_y=train.y, test_x=test.x, test_y=test.y
            )
            written.append(shard)
    return written


def _token(shard: Shard) -> Shard:
    task, subject = shard.task, shard.subjects[0]
    segments = (
        Segment(subject, task.labels[0], task.window, side="train"),
        Segment(subject, task.labels[0], task.window, side="test"),
    )
    return replace(shard, samples=shard.samples[: 2 * task.window], segments=segments)
