"""Server momentum, after any strategy's round."""

from dataclasses import replace

from coordinator.strategies.base import State


def with_momentum(before: State, after: State, share: float) -> State:
    """Each model also moves by `share` of its previous move. A new shape or cluster starts anew."""
    if not share or len(before.models) != len(after.models):
        return after
    models, arrays = list(after.models), dict(after.arrays)
    for cluster, (old, new) in enumerate(zip(before.models, after.models, strict=True)):
        name = f"velocity {cluster}"
        if old.graph.blob != new.graph.blob:
            continue
        start = old.with_mask(new.mask)
        if start.digests.weights == new.digests.weights:  # nobody trained it
            arrays |= {name: before.arrays[name]} if name in before.arrays else {}
            continue
        models[cluster] = start.with_weights(new.weights + share * before.arrays.get(name, 0))
        arrays[name] = models[cluster].weights - start.weights
    return replace(after, models=models, arrays=arrays)
