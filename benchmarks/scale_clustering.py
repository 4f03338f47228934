"""Clustering of a large fleet, beside exact average linkage on the whole updates."""

import contextlib
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

import sparsefleet
from benchmarks.scale_parts import MB, print_table
from coordinator.recipe import Recipe
from coordinator.strategies.base import State
from coordinator.strategies.ca_afp import CaAfp
from coordinator.strategies.clustering import cluster_by_updates
from coordinator.strategies.queries import Answers, Query, ask, drive
from coordinator.tally import Tally
from learn.layout import Floats
from learn.model import Model
from replay.builtin_tasks import UCI_HAR
from replay.synthetic import GROUPS
from sparsefleet.starting_model import new_model
from wire.codec import Codec, encode_numbers
from wire.messages import Result
from wire.tasks import Train

_SHARES = (0.5, 0.3, 0.15, 0.05)  # of the devices, in each planted group


@dataclass(frozen=True)
class Updates:
    model: Model
    groups: Sequence[int]  # each device's true one
    of: Callable[[int], Floats]  # made on demand, so that they need not all be in memory


def planted(model: Model, devices: int, cosine: float) -> Updates:
    """Two updates of a group have about this cosine, and two of different groups none. Lengths differ."""
    random, size = np.random.default_rng(0), model.mask.size
    groups = random.choice(len(_SHARES), devices, p=_SHARES)
    pulls = (
        random.standard_normal((len(_SHARES), size), np.float32) * np.float32(cosine / (1 - cosine)) ** 0.5
    )
    # Shifted stretches of one noise are as good as independent, and far quicker to make.
    noise, lengths = random.standard_normal(size + devices, np.float32), random.uniform(0.01, 0.1, devices)
    return Updates(model, groups, lambda n: float(lengths[n]) * (pulls[groups[n]] + noise[n : n + size]))


def trained(devices: int) -> Updates:
    """Of synthetic devices, after one epoch from the model that `default` has after its warm-up."""
    found: list[Updates] = []

    class Collecting(CaAfp):
        async def round(self, state: State, number: int) -> State:
            if number <= 4:
                return await super().round(state, number)
            task = Train(self.recipe.training(epochs=1))
            each = (await ask(Query(task, state.models, self.devices, each=True))).each
            rows = [each[device].vector - state.models[0].weights for device in self.devices]
            found.append(Updates(state.models[0], np.arange(devices) % len(GROUPS), rows.__getitem__))
            raise InterruptedError

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InterruptedError):
        sparsefleet.simulate("synthetic", folder, devices=devices, link="memory", strategy=Collecting)
    return found[0]


def ours(updates: Updates, order: Sequence[int] = ()) -> list[int]:
    """As in a run: each answer is decoded and tallied as it arrives, in this order."""
    names = [f"d{number}" for number in range(len(updates.groups))]

    def answer(queries: list[Query]) -> list[Answers]:
        tally = Tally(queries[0], {}, 1, Codec())
        for number in order or range(len(names)):
            weights = updates.model.weights + updates.of(number)
            tally.add(names[number], Result(vector=weights.tobytes(), numbers=encode_numbers([0])))
        return [tally.answers()]

    cluster_of = drive(cluster_by_updates(Recipe(), updates.model, names, max(updates.groups) + 1), answer)
    return [cluster_of[name] for name in names]


def exact(updates: Updates) -> list[int]:
    rows = np.array([updates.of(number) for number in range(len(updates.groups))], np.float64)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    tree = linkage(squareform(np.maximum(1 - rows @ rows.T, 0), checks=False), "average")
    return (fcluster(tree, max(updates.groups) + 1, "maxclust") - 1).tolist()


def recovered(groups: Sequence[int], clusters: Sequence[int]) -> float:
    """The share of devices that are with their group, when each group is matched to a cluster of its own."""
    table = np.zeros((max(groups) + 1, max(clusters) + 1))
    np.add.at(table, (groups, clusters), 1)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / len(groups))


def measured(method: Callable[[Updates], list[int]], updates: Updates) -> tuple[float, float, int]:
    """The share recovered, CPU seconds, and the most bytes allocated at once."""
    tracemalloc.start()
    started, clusters = time.process_time(), method(updates)
    seconds, peak = time.process_time() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return recovered(updates.groups, clusters), seconds, peak


def show(shrink: int) -> None:
    def row(name: str, updates: Updates, methods: Sequence[Callable[[Updates], list[int]]]) -> list[str]:
        results = [measured(method, updates) for method in methods]
        cells = [f"{share:.1%}, {seconds:.1f} s, {peak / MB:,.0f} MB" for share, seconds, peak in results]
        return [name, f"{len(updates.groups):,}", f"{updates.model.mask.size:,}", *cells, "not run"][:5]

    small, large = (new_model(Recipe(model=name), UCI_HAR) for name in ("small-cnn", "paper-cnn"))
    rows = [row("trained", trained(1500 // shrink), (ours, exact))]
    for cosine in (0.2, 0.05, 0.02):
        rows.append(row(f"planted, cosine {cosine}", planted(small, 2000 // shrink, cosine), (ours, exact)))
    for model, devices in ((small, 10_000), (large, 10_000)):
        rows.append(row("planted, cosine 0.05", planted(model, devices // shrink, 0.05), (ours,)))
    print_table(["updates", "devices", "weights", "sketched: recovered, CPU, memory", "exact"], rows)
