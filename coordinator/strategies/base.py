"""A strategy is saveable state, plus a round that turns one state into the next."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.errors import RunError
from coordinator.recipe import Recipe
from coordinator.strategies.clustering import nearest_models
from coordinator.strategies.queries import Query, ask
from coordinator.strategies.turns import in_turn
from learn import seeds
from learn.model import Model
from learn.scaler import Scaler
from wire.tasks import Moments


@dataclass(frozen=True)
class State:
    """All that is committed after a round. A resumed run has nothing else."""

    models: list[Model]  # one for each cluster
    cluster_of: dict[str, int] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)  # whatever else must be remembered
    notes: dict[str, Any] = field(default_factory=dict)  # about this round alone, as JSON

    def cluster(self, device: str) -> int:
        """A device that was never placed, such as a held-out subject, goes with the largest cluster."""
        placed = self.cluster_of.get(device)
        return self._largest if placed is None else placed

    def members(self, devices: Iterable[str]) -> list[list[str]]:
        """These devices, by cluster."""
        members: list[list[str]] = [[] for _ in self.models]
        for device in devices:
            members[self.cluster(device)].append(device)
        return members

    @cached_property
    def _largest(self) -> int:
        sizes = Counter(self.cluster_of.values())
        return max(range(len(self.models)), key=sizes.__getitem__)


class Strategy(ABC):
    def __init__(self, recipe: Recipe, records: Mapping[str, int]) -> None:
        self.recipe = recipe
        self._fleet_seen = records, sorted(records)
        self.see_fleet(records, ())

    def see_fleet(self, records: Mapping[str, int], away: Collection[str]) -> None:
        """Called before each round, since devices come and go."""
        if records is not self._fleet_seen[0]:
            self._fleet_seen = records, sorted(records)
        self.records = records  # training records, by device
        self.devices = self._fleet_seen[1].copy()
        self.away = away

    async def start(self, model: Model) -> State:
        """Gives the model its scaler, unless it has one from an earlier run."""
        if self.recipe.scaling == "none" or model.scaler.blob:
            return State([model])
        query = Query(Moments(), [], self.devices, by_records=True)
        pooled = await ask(query)
        if not pooled.devices:  # a secure sum may fail, but a run cannot go on without its scaler
            pooled = await ask(query)
        if not pooled.devices:
            raise RunError(
                "the devices' moments could not be summed: continue with --resume once all that began are "
                "back, or start a new run"
            )
        scaler = Scaler.from_moments(np.array(pooled.numbers), per_device=self.recipe.scaling == "device")
        return State([model.with_scaler(scaler)])

    @abstractmethod
    async def round(self, state: State, number: int) -> State:
        """Rounds count from 1."""

    def cohort(self, number: int) -> list[str]:
        """The devices of a round, drawn evenly from the whole fleet. Others stand in for absent ones."""
        return self._draw(self.devices, self.recipe.cohort or len(self.devices), number)

    def cohorts(self, state: State, number: int) -> list[list[str]]:
        """The devices of a round, for each cluster. A secure sum needs enough from each, and one to spare."""
        recipe = self.recipe
        if not recipe.secure_aggregation or len(state.models) == 1:
            return state.members(self.cohort(number))
        cohorts = []
        for cluster, members in enumerate(state.members(self.devices)):
            share = round((recipe.cohort or len(self.devices)) * len(members) / len(self.devices))
            cohorts.append(self._draw(members, max(share, recipe.secure_minimum + 1), number, cluster))
        return cohorts

    def _draw(self, fleet: Sequence[str], most: int, number: int, *cluster: int) -> list[str]:
        random, size = seeds.generator(self.recipe.seed, number, "cohort", *cluster), min(most, len(fleet))
        if self.recipe.sampling == "turns":
            drawn = in_turn(self.recipe.seed, fleet, size, number)
        else:
            drawn = [fleet[position] for position in random.choice(len(fleet), size, replace=False).tolist()]
        # A quorum of everyone asks for the very same run, whoever has to be waited for.
        if self.recipe.quorum < 1 and any(device in self.away for device in drawn):
            taken = {*drawn, *self.away}
            free = [device for device in fleet if device not in taken]
            others = [free[position] for position in random.permutation(len(free))[:size]]
            drawn = sorted(drawn + others, key=lambda device: device in self.away)[:size]
        return sorted(drawn)

    async def place_newcomers(self, state: State) -> State:
        """A device that missed the clustering joins the cluster whose model fits its records best."""
        if len(state.models) == 1 or self.records.keys() <= state.cluster_of.keys():
            return state
        unplaced = [
            device for device in self.devices if device not in state.cluster_of and device not in self.away
        ]
        if not unplaced:
            return state
        nearest = await nearest_models(self.recipe, state.models, unplaced, optional=True)
        return replace(state, cluster_of=state.cluster_of | nearest)
