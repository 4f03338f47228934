"""CA-AFP: cluster-aware adaptive federated pruning (Jha, Shukla and Lone, arXiv:2603.01739).

Dense FedAvg, then one clustering, then dense training in each cluster, then training under one mask
for each cluster. The devices' fine-tuning follows the last round, as it does for every strategy.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coordinator.recipe import Recipe
from coordinator.strategies.base import State, Strategy
from coordinator.strategies.channel_pruning import check_prunable
from coordinator.strategies.clustering import cluster_by_updates, merge_small, nearest_models, starting_points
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
        # A short run still warms up, since untrained weights give nothing to prune or cluster by.
        warm_up = max(self._rounds_in(recipe.warm_up_share), recipe.warm_up_share > 0 and self._planned > 1)
        if number <= warm_up:
            improved = await improve(recipe, state.models[0], self.cohort(number), proximal=0)
            return State([improved.model], notes={"phase": "warm-up", "clusters": [improved.notes]})
        if not state.cluster_of:
            state = await self._form_clusters(state.models[0])
        if recipe.secure_aggregation:
            state = await self._merge_small(state)

        first_pruned = warm_up + self._rounds_in(recipe.cluster_share) + 1
        pruning = recipe.sparsity > 0 and number >= first_pruned
        last = max(self._rounds_in(recipe.prune_until), first_pruned)
        updates = range(first_pruned, last + 1, recipe.mask_interval) if recipe.sparsity else range(0)
        updates_left = len(updates) - updates.index(number) if number in updates else 0
        # Under masks the squares travel too, so they are asked for only if the next round uses them.
        scored = bool(updates) and recipe.score_weights[1] > 0
        squares = scored and (not recipe.secure_aggregation or number + 1 in updates)
        outputs = ("value", "square") if squares else ("value",)
        clusters = await together(
            self._train_cluster(recipe, state, cluster, drawn, updates_left, outputs)
            for cluster, drawn in enumerate(self.cohorts(state, number))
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
        recipe, models, cluster_of = self.recipe, [shared], dict.fromkeys(self.devices, 0)
        # On average two devices or more in each, or a small fleet would only be training alone.
        least = recipe.secure_minimum if recipe.secure_aggregation else 2
        clusters = min(recipe.clusters, len(self.devices) // least)
        if clusters > 1 and recipe.secure_aggregation:
            models = starting_points(shared, clusters, recipe.seed)
            cluster_of = await nearest_models(recipe, models, self.devices)
        elif clusters > 1:
            cluster_of = await cluster_by_updates(recipe, shared, self.devices, clusters)
            models = [shared] * (max(cluster_of.values()) + 1)
        variances = {f"variance {position}": np.zeros_like(shared.weights) for position in range(len(models))}
        return State(models, cluster_of, variances)

    async def _merge_small(self, state: State) -> State:
        """In every round, since a cluster also shrinks when a board is revoked."""
        kept, cluster_of = await merge_small(self.recipe, state.models, state.cluster_of, self.devices)
        arrays = {f"variance {new}": state.arrays[f"variance {old}"] for new, old in enumerate(kept)}
        return State([state.models[cluster] for cluster in kept], cluster_of, arrays)

    async def _train_cluster(
        self,
        recipe: Recipe,
        state: State,
        cluster: int,
        drawn: list[str],
        updates_left: int,
        outputs: Sequence[str],
    ) -> _Cluster:
        model, variance, notes = state.models[cluster], state.arrays[f"variance {cluster}"], {}
        if updates_left:
            members = state.members(self.devices)[cluster]
            model, variance, notes["layers"] = await update_mask(
                recipe, model, members, variance, updates_left
            )
        improved = await improve(recipe, model, drawn, proximal=recipe.proximal, outputs=outputs)
        if "square" in (mean := improved.trained.mean):
            variance = np.maximum(mean["square"] - mean["value"] ** 2, 0).astype(np.float32)
        return _Cluster(improved.model, variance, notes | improved.notes)
