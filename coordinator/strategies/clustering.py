"""Groups devices by the direction in which they pull the shared model.

Under secure aggregation their updates are hidden, so each chooses among models by its own loss instead.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from coordinator.recipe import Recipe
from coordinator.strategies.linkage import SKETCH_SIZE, agglomerate, sketcher
from coordinator.strategies.queries import Query, ask
from learn import seeds
from learn.layout import Floats
from learn.model import Model
from wire.tasks import Losses, Train

MOST_VALUES_KEPT_WHOLE = 2**24  # 64 MB
_SHARE_OF_UNMOVED_WEIGHTS = 0.05


async def cluster_by_updates(
    recipe: Recipe, model: Model, devices: Sequence[str], clusters: int
) -> dict[str, int]:
    """Updates that would not fit in memory side by side are sketched as they arrive."""
    size = model.mask.size
    is_large = size > SKETCH_SIZE and len(devices) * size > MOST_VALUES_KEPT_WHOLE
    sketch = sketcher(size, recipe.seed) if is_large else None

    def update(trained: Floats) -> Floats:
        return sketch(trained - model.weights) if sketch else trained - model.weights

    task = Train(recipe.training(epochs=1))
    trained = await ask(Query(task, [model], devices, outputs=(), each=True, condense=update))
    updates = [trained.each[device].vector for device in trained.devices]
    return dict(zip(trained.devices, agglomerate(updates, clusters, recipe.seed), strict=True))


def starting_points(model: Model, clusters: int, seed: int) -> list[Model]:
    """Around the model, about as far out as it moved last, in random directions that add up to nothing.

    A device's loss then falls most where its own gradient points, so devices that pull alike choose alike.
    """
    directions = seeds.generator(seed, "clusters").standard_normal((clusters, model.mask.size))
    directions -= directions.mean(axis=0)
    spread = np.where(model.pace > 0, model.pace, _SHARE_OF_UNMOVED_WEIGHTS * model.spread_of(model.weights))
    reach = np.repeat(spread, [tensor.size for tensor in model.graph.layout.tensors]) * model.trainable.keep
    return [model.with_weights(model.weights + reach * direction) for direction in directions]


async def nearest_models(
    recipe: Recipe, models: Sequence[Model], devices: Sequence[str], *, optional: bool = False
) -> dict[str, int]:
    """For each device that answers, the model with the least loss on its records."""
    secure = recipe.secure_aggregation
    answers = await ask(Query(Losses(), models, devices, each=not secure, choice=secure, optional=optional))
    return answers.choices | {device: int(own.numbers.argmin()) for device, own in answers.each.items()}


async def merge_small(
    recipe: Recipe, models: Sequence[Model], cluster_of: Mapping[str, int], devices: Sequence[str]
) -> tuple[list[int], dict[str, int]]:
    """While a cluster is too small for a secure sum, the smallest ends and its devices choose again.

    Returns the clusters that remain, and each device's position among those.
    """
    kept, placed = list(range(len(models))), dict(cluster_of)
    while len(kept) > 1:
        sizes = Counter(placed[device] for device in devices if device in placed)
        smallest = min(kept, key=sizes.__getitem__)
        if sizes[smallest] >= recipe.secure_minimum:
            break
        kept.remove(smallest)
        moving = [device for device in devices if placed.get(device) == smallest]
        chosen = dict.fromkeys(moving, 0)
        if len(kept) > 1:
            optional = recipe.quorum < 1  # whoever does not answer is placed later, as a newcomer
            chosen = await nearest_models(recipe, [models[one] for one in kept], moving, optional=optional)
        placed |= {device: kept[position] for device, position in chosen.items()}
    return kept, {device: kept.index(cluster) for device, cluster in placed.items() if cluster in kept}
