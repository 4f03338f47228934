"""Runs a recipe through the real coordinator and devices, on a handful of made-up windows.

A forecast then needs no model of each strategy, codec and message: it reads the rehearsal's ledger.
"""

import logging
import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from coordinator.ledger import Entry
from coordinator.recipe import Recipe
from coordinator.store import open_store
from coordinator.strategies.base import Strategy
from learn.personal import epochs_and_steps
from replay.dataset import Dataset
from replay.pool import Pool
from replay.shard import Segment, Shard
from replay.task import Task
from sparsefleet.planning.stand_ins import Parts, in_full, miniature
from sparsefleet.strategies import STRATEGIES

# The delta codec's bits follow how far weights move, and so how many steps are taken, but only loosely.
_BATCH, _STEPS_IN_AN_EPOCH = 8, 2
_FEWEST_WINDOWS = 2


@dataclass(frozen=True)
class Rehearsal:
    entries: list[Entry]
    steps: dict[int, float]  # by exchange: the training steps that it would take on the real windows
    parts: Parts


def rehearse(
    recipe: Recipe, task: Task, windows: Mapping[str, int], strategy: type[Strategy] | None
) -> Rehearsal:
    """`windows`: how many each device trains on."""
    from sparsefleet.runs import simulate  # which fits a run to its budget by rehearsing

    # A secure sum costs each device more the more take part, and the user's own strategy may do anything.
    is_plain = strategy is None and recipe.strategy in STRATEGIES and not recipe.secure_aggregation
    cohort, parts = miniature(recipe, windows) if is_plain else (recipe.cohort, in_full(windows))
    # A round waits for its slowest device.
    windows = {name: max(windows[device] for device in part) for name, part in parts.items()}
    changes = {
        "cohort": cohort,
        "device_budget": 0,
        "validation": False,
        "shots": 0,
        "fine_tuning": "plain",
        "fine_tune_epochs": min(recipe.fine_tune_epochs, 1),
    }
    count = _FEWEST_WINDOWS
    if recipe.codec == "delta":
        changes["batch"], count = _BATCH, _BATCH * _STEPS_IN_AN_EPOCH
    random = np.random.default_rng(0)
    shards = [_stand_in(name, task, count if windows[name] else 0, random) for name in sorted(windows)]
    noise = random.standard_normal((2, task.window, len(task.channels)), np.float32)
    dataset = Dataset(task, shards, pools=[Pool(noise, np.arange(2), np.array([True, False]))])
    with tempfile.TemporaryDirectory() as folder:
        logging.disable(logging.WARNING)
        try:
            settings = msgspec.to_builtins(recipe) | changes | {"partition": "subjects"}
            simulate(dataset, folder, settings=settings, strategy=strategy, link="memory")
        finally:
            logging.disable(logging.NOTSET)
        with open_store(Path(folder)) as store:
            entries = list(store.entries())

    def steps(entry: Entry) -> float:
        passes, real = entry.gradient_evaluations / count, windows[entry.device]
        if entry.task == "FineTune" and passes and recipe.fine_tuning == "personal":
            return math.prod(epochs_and_steps(real, recipe.fine_tune_epochs))
        passes *= recipe.fine_tune_epochs if entry.task == "FineTune" else 1
        return min(passes, 1) if entry.task == "Probe" else passes * math.ceil(real / recipe.batch)

    return Rehearsal(entries, {entry.exchange: steps(entry) for entry in entries}, parts)


def _stand_in(name: str, task: Task, count: int, random: np.random.Generator) -> Shard:
    """So many training windows and one to test: a tone for each class, in noise."""
    labels, length = random.choice(len(task.labels), count + 1), task.window
    segments = tuple(
        Segment("stand-in", task.labels[label], length, side="train" if number else "test")
        for number, label in enumerate(labels)
    )
    samples = random.standard_normal((len(labels) * length, len(task.channels)), np.float32)
    pitch = 3 * (np.repeat(labels, length)[:, None] + 1) / (len(task.labels) + 1)
    time = np.arange(len(samples))[:, None] if task.window > 1 else 1
    samples += np.sin((pitch + np.arange(len(task.channels))) * time / 4)
    return Shard(name, task, samples, segments, synthetic=True, held_out=not count)
