"""What a recipe asks of a run's data: a partition, and labelled records for the coordinator."""

import logging
from collections.abc import Collection
from dataclasses import replace

import msgspec
import numpy as np

from coordinator.recipe import Recipe
from replay.dataset import Dataset
from replay.partitions import repartition
from replay.pool import Pool
from replay.sources import load_dataset
from replay.splits import Windows, join, set_aside, split
from replay.task import Task
from sparsefleet.errors import UsageError

log = logging.getLogger("sparsefleet")

_PERCENT_SET_ASIDE = 10


def prepared(dataset: Dataset, recipe: Recipe) -> Dataset:
    """For a simulation. Its coordinator gets no window that a device is scored on."""
    pools = own_pools(dataset, recipe)
    if recipe.needs_records and not pools:
        dataset = replace(dataset, task=_with_shares(dataset.task, recipe))
        pools = _checked(_reserved_pools(dataset, recipe), recipe, "this data")
    return partitioned(replace(dataset, pools=pools), recipe)


def own_pools(dataset: Dataset, recipe: Recipe) -> list[Pool]:
    """The coordinator's records that are not taken from the devices."""
    if recipe.needs_records and recipe.calibration_data and not dataset.pools:
        return _given_pools(recipe, dataset.task, _scored_windows(dataset, recipe))
    return dataset.pools


def partitioned(dataset: Dataset, recipe: Recipe) -> Dataset:
    if recipe.validation:  # a subject who is only tested has no windows then, and could not join
        dataset = replace(dataset, shards=[shard for shard in dataset.shards if not shard.evaluation_only])
    division = recipe.split, recipe.seed, recipe.validation
    return repartition(dataset, recipe.partition, recipe.dirichlet_alpha, *division)


def pools_beside_boards(recipe: Recipe, task: Task) -> list[Pool]:
    """For a run on real boards, whose windows the coordinator never sees."""
    if recipe.partition != "subjects":
        raise UsageError(f"partition = {recipe.partition} moves windows between devices: only `simulate` can")
    if recipe.needs_records and not recipe.calibration_data:
        raise UsageError(
            "this recipe needs labelled records on the coordinator: pass --set calibration_data=PATH"
        )
    return _given_pools(recipe, task) if recipe.needs_records else []


def _with_shares(task: Task, recipe: Recipe) -> Task:
    """A task that reserves nothing gives up some training windows. Its test windows stay the same."""
    shares = {}
    if not (task.calibration_percent or task.calibration_subjects):
        shares["calibration_percent"] = _PERCENT_SET_ASIDE
    if recipe.calibration_guard and not (task.unused_percent or task.unused_subjects):
        shares["unused_percent"] = _PERCENT_SET_ASIDE
    if shares:
        log.info("%d%% of the windows go to the coordinator, not to training", sum(shares.values()))
    try:
        return msgspec.convert(msgspec.to_builtins(task) | shares, Task)
    except msgspec.ValidationError:
        raise UsageError(f"task {task.name} has no windows to spare: set calibration_data=PATH") from None


def _reserved_pools(dataset: Dataset, recipe: Recipe) -> list[Pool]:
    division = dataset.task, recipe.split, recipe.seed, recipe.validation
    return [
        _pool(*set_aside(shard, *division), dataset.task, unseen)
        for unseen, shards in ((False, dataset.shards), (True, dataset.reserved))
        for shard in shards
    ]


def _scored_windows(dataset: Dataset, recipe: Recipe) -> set[bytes]:
    """A validation run must not see the test windows either."""
    return {
        window.tobytes()
        for validation in {False, recipe.validation}
        for shard in dataset.shards
        for window in split(shard, dataset.task, recipe.split, recipe.seed, validation).test.x
    }


def _given_pools(recipe: Recipe, task: Task, scored: Collection[bytes] = ()) -> list[Pool]:
    """What the task reserves of `calibration_data`, or else its training windows.

    That data may hold a subject whom the run holds out, so the `scored` windows are taken out by content.
    """
    assert recipe.calibration_data
    dataset = load_dataset(recipe.calibration_data, task=task, seed=recipe.seed)
    pools = _reserved_pools(dataset, recipe)
    if not any(pool.calibrates.any() for pool in pools):
        pools = []
        for shard in dataset.shards:
            train = split(shard, task, recipe.split, recipe.seed, recipe.validation).train
            validates = np.zeros(len(train), np.bool_)
            for label in np.unique(train.y) if recipe.calibration_guard else ():
                own = np.flatnonzero(train.y == label)
                validates[own[(len(own) + 1) // 2 :]] = True
            pools.append(Pool(train.x, train.y, ~validates))
    kept = [np.array([window.tobytes() not in scored for window in pool.x], np.bool_) for pool in pools]
    if left_out := sum(int((~own).sum()) for own in kept):
        log.warning("%d windows of calibration_data are left out, since the run is scored on them", left_out)
    pools = [
        Pool(pool.x[own], pool.y[own], pool.calibrates[own], pool.unseen)
        for pool, own in zip(pools, kept, strict=True)
    ]
    return _checked(pools, recipe, recipe.calibration_data)


def _pool(calibration: Windows, unused: Windows, task: Task, unseen: bool) -> Pool:
    both = join([calibration, unused], task)
    return Pool(both.x, both.y, np.arange(len(both)) < len(calibration), unseen)


def _checked(pools: list[Pool], recipe: Recipe, source: str) -> list[Pool]:
    calibrating = sum(int(pool.calibrates.sum()) for pool in pools)
    validating = sum(len(pool.y) for pool in pools) - calibrating
    if not calibrating or (recipe.calibration_guard and not validating):
        raise UsageError(
            f"{source} leaves the coordinator no records to {'validate' if calibrating else 'calibrate'} on: "
            "give it some with --set calibration_data=PATH"
        )
    if calibrating < recipe.calibration_records:
        log.warning("the coordinator has only %d of its %d records", calibrating, recipe.calibration_records)
    return [pool for pool in pools if len(pool.y)]
