"""CA-AFP: cluster-aware adaptive federated pruning (Jha, Shukla and Lone, arXiv:2603.01739).

Dense FedAvg, then one clustering, then dense training in each cluster, then training under one mask
for each cluster. The devices' fine-tuning follows the last round, as it does for every strategy.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coordinator.recipe import Recipe
from coordinator.strategies.base import State, Strategy
from coordinator.strategies.channel_pruning import check_prunable
from coordinator.strategies.clustering import cluster_by_updates
from coordinator.strategies.improve import improve
from coordinator.strategies.masking import update_mask
from coordinator.strategies.queries import together
from learn.model import Model
from learn.pruning import Vector


@dataclass(frozen=True)
class _Cluster:
    model: Model
    variance: Vector  # of the weights that its devices returned in its latest round
    notes: dict[str, Any]


class CaAfp(Strategy):
    @property
    def _planned(self) -> int:
        return self.recipe.planned_rounds or self.recipe.rounds

    def _rounds_in(self, share: float) -> int:
        return math.floor(round(share * self._planned, 6))

    async def start(self, model: Model) -> State:
        if self.recipe.pruning == "channels" and self.recipe.sparsity:
            check_prunable(model.graph, self.recipe.sparsity)  # now, rather than after the dense rounds
        return await super().start(model)

    async def round(self, state: State, number: int) -> State:
        recipe = self.recipe.in_round(number)
        warm_up = self._rounds_in(recipe.warm_up_share)
        if number <= warm_up:
            improved = await improve(recipe, state.models[0], self.cohort(number), proximal=0)
            return State([improved.model], notes={"phase": "warm-up", "clusters": [improved.notes]})
        if not state.cluster_of:
            state = await self._form_clusters(state.models[0])

        first_pruned = warm_up + self._rounds_in(recipe.cluster_share) + 1
        pruning = recipe.sparsity > 0 and number >= first_pruned
        due = pruning and (number - first_pruned) % recipe.mask_interval == 0
        updates_left = len(range(number, self._planned + 1, recipe.mask_interval)) if due else 0
        cohort = self.cohort(number)
        clusters = await together(
            self._train_cluster(recipe, state, cluster, cohort, updates_left)
            for cluster in range(len(state.models))
        )
        return State(
            [cluster.model for cluster in clusters],
            state.cluster_of,
            {f"variance {position}": cluster.variance for position, cluster in enumerate(clusters)},
            {
                "phase": "pruning" if pruning else "clusters",
                "clusters": [cluster.notes for cluster in clusters],
            },
        )

    async def _form_clusters(self, shared: Model) -> State:
        cluster_of = dict.fromkeys(self.devices, 0)
        # On average two devices or more in each, or a small fleet would only be training alone.
        if (clusters := min(self.recipe.clusters, len(self.devices) // 2)) > 1:
            cluster_of = await cluster_by_updates(self.recipe, shared, self.devices, clusters)
        count = max(cluster_of.values()) + 1
        variances = {f"variance {position}": np.zeros_like(shared.weights) for position in range(count)}
        return State([shared] * count, cluster_of, variances)

    async def _train_cluster(
        self, recipe: Recipe, state: State, cluster: int, cohort: list[str], updates_left: int
    ) -> _Cluster:
        model, variance, notes = state.models[cluster], state.arrays[f"variance {cluster}"], {}
        if updates_left:
            members = [device for device in self.devices if state.cluster(device) == cluster]
            model, variance, notes["layers"] = await update_mask(
                recipe, model, members, variance, updates_left
            )
        drawn = [device for device in cohort if state.cluster(device) == cluster]
        improved = await improve(recipe, model, drawn, proximal=recipe.proximal, outputs=("value", "square"))
        if mean := improved.trained.mean:
            variance = np.maximum(mean["square"] - mean["value"] ** 2, 0).astype(np.float32)
        return _Cluster(improved.model, variance, notes | improved.notes)
