"""One update of a cluster's mask, from sums over its members."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coordinator.recipe import Recipe
from coordinator.strategies.channel_pruning import remove_channels
from coordinator.strategies.queries import Query, ask
from learn import seeds
from learn.mask import Mask
from learn.model import Model
from learn.pruning import Schedule, Vector, importance, update_layer
from wire.tasks import Probe

_TIE_BREAK = 1e-12  # weights on a coarse grid are often equal, and would go filter by filter
_SAFE_SHARE = 0.25  # of what a kernel would keep if all were pruned alike


async def update_mask(
    recipe: Recipe, model: Model, members: Sequence[str], variance: Vector, updates_left: int
) -> tuple[Model, Vector, dict[str, Any]]:
    """The newly masked or smaller model, the variance of its weights, and what changed in each layer."""
    needs_gradients = recipe.score_weights[2] > 0 or (recipe.churn > 0 and recipe.pruning != "channels")
    probed = members if needs_gradients else []
    probes = await ask(Query(Probe(recipe.batch), [model], probed, outputs=("value", "sign")))
    # Without a probe the other two parts of the score decide, so that the target is still reached.
    nothing = 0 * model.weights
    gradient, sign = probes.mean.get("value", nothing), probes.mean.get("sign", nothing)
    start = recipe.sparsity if recipe.start_sparsity is None else recipe.start_sparsity
    schedule = Schedule(start, recipe.sparsity, recipe.churn, updates_left)
    kernels = model.graph.layout.kernels()
    rankings = [np.arange(span.start, span.stop) for _, span in kernels]
    if recipe.pruning == "global" and rankings:
        rankings = [np.concatenate(rankings)]
    score = np.zeros(len(model.weights))
    for ranked in rankings:
        score[ranked] = importance(
            model.weights[ranked], variance[ranked], sign[ranked], recipe.score_weights
        )
    if recipe.pruning == "channels":
        return remove_channels(model, score, variance, schedule)

    if recipe.pruning == "global":
        score += _TIE_BREAK * seeds.generator(recipe.seed, "ties").random(len(score))
        for tensor, span in kernels:  # or one layer could go whole, and cut the network in two
            safe = math.ceil(tensor.size * (1 - recipe.sparsity) * _SAFE_SHARE)
            score[span][np.argsort(-score[span] * model.mask.keep[span])[:safe]] = np.inf

    before, keep = model.mask.keep, model.mask.keep.copy()
    for ranked in rankings:
        keep[ranked] = update_layer(before[ranked], score[ranked], gradient[ranked], schedule).keep
    changes = {
        tensor.name: {
            "sparsity": 1 - float(keep[span].mean()),
            "pruned": int(np.count_nonzero(before[span] & ~keep[span])),
            "regrown": int(np.count_nonzero(keep[span] & ~before[span])),
        }
        for tensor, span in kernels
    }
    return model.with_mask(Mask(keep)), variance, changes
