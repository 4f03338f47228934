"""ClusterFL (Ouyang et al., MobiSys 2021), as the CA-AFP authors run it.

Each device has its own model, and ADMM ties those of a group. The state's first model is the mean of the
others: it is for subjects who never train, and for newcomers.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.errors import RunError
from coordinator.recipe import Recipe
from coordinator.strategies.base import State, Strategy
from coordinator.strategies.improve import Improved, improve, send_correction
from coordinator.strategies.queries import together
from learn.model import Model

_ANYONE_ELSE = ""  # as the first of equally large clusters, its model goes to whoever has none
# All models are in memory and are stored each round, and the spectral step is cubic in their number.
_MOST_DEVICES, _MOST_WEIGHTS_TOGETHER = 2000, 2**27


class ClusterFl(Strategy):
    async def start(self, model: Model) -> State:
        most = min(_MOST_DEVICES, _MOST_WEIGHTS_TOGETHER // model.mask.size)
        if len(self.devices) > most:
            raise RunError(
                f"clusterfl keeps a model for each device, so with this model it takes at most {most:,} "
                f"devices, not {len(self.devices):,}: use ca-afp or fedchar, which have one for each cluster"
            )
        return await super().start(model)

    async def place_newcomers(self, state: State) -> State:
        new = [device for device in self.devices if device not in state.cluster_of]
        places = {device: place for place, device in enumerate(new, len(state.models))}
        models = state.models + state.models[:1] * len(new)
        return replace(state, models=models, cluster_of={_ANYONE_ELSE: 0} | state.cluster_of | places)

    async def round(self, state: State, number: int) -> State:
        recipe, state = self.recipe.in_round(number), await self.place_newcomers(state)
        rho, models = recipe.admm_rho, list(state.models)
        rows = np.stack([model.weights for model in models[1:]])
        # Until the first clustering all are in one group, which a newcomer also joins.
        groups = state.arrays.get("groups", np.zeros(0, np.intp))
        groups = np.pad(groups, (0, len(rows) - len(groups)))
        if number > 1 and (number - 1) % recipe.cluster_interval == 0:
            groups = spectral_groups(rows, min(recipe.clusters, len(rows)))

        sizes = np.maximum(np.bincount(groups, minlength=recipe.clusters), 1)[:, None]
        pooled = (groups == np.arange(recipe.clusters)[:, None]) / np.sqrt(sizes) @ rows  # FᵀW
        dual = state.arrays.get("dual", 0 * pooled)
        omega = (rho * pooled + dual) / (rho - 2 * recipe.admm_beta)
        dual = dual + rho * (pooled - omega)
        # The gradient of λ‖w − z/2λ‖² is 2λ(w − own) less this, which is the same for a whole group.
        pulls = (rho * (omega - pooled) - dual) / np.sqrt(sizes)

        places = {device: state.cluster_of[device] for device in self.cohort(number)}
        improved = await together(
            _train(recipe, device, models[place], pulls[groups[place - 1]], rho / sizes[groups[place - 1], 0])
            for device, place in places.items()
        )
        for place, own in zip(places.values(), improved, strict=True):
            models[place] = own.model
        models[0] = models[0].with_weights(np.mean([model.weights for model in models[1:]], axis=0))
        by_place = {place: own.notes for place, own in zip(places.values(), improved, strict=True)}
        notes = [by_place.get(place, {"devices": []}) for place in range(len(models))]
        arrays = {"groups": groups, "dual": dual}
        return State(models, state.cluster_of, arrays, {"phase": "training", "clusters": notes})


async def _train(recipe: Recipe, device: str, own: Model, pull: NDArray[Any], proximal: float) -> Improved:
    ready = await send_correction(own, -pull, [device])
    return await improve(recipe, own, ready, proximal=float(proximal), corrected=True, each=True)


def spectral_groups(rows: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """On cosine similarity + 1. Pivoted QR labels the embedding (Damle, Minden and Ying, 2019)."""
    from scipy.linalg import qr  # slow to import

    units = rows / np.maximum(np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True), 1e-30)
    affinity = units @ units.T + 1
    roots = np.sqrt(affinity.sum(axis=1))
    embedding = np.linalg.eigh(affinity / np.outer(roots, roots))[1][:, -count:]
    left, _, right = np.linalg.svd(embedding[qr(embedding.T, pivoting=True)[2][:count]].T)
    labels = np.abs(embedding @ left @ right).argmax(axis=1).tolist()
    order = list(dict.fromkeys(labels))  # by first member, so that a group tends to keep its dual variable
    return np.array([order.index(label) for label in labels], np.intp)
