"""What the result of each task must hold."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from coordinator.errors import RunError
from coordinator.strategies.queries import Query
from export.board.calibration import range_count
from learn.mask import Mask
from wire import tasks


@dataclass(frozen=True)
class Shape:
    numbers: int = 0
    counts: int = 0
    carrier: Mask = field(default_factory=lambda: Mask.dense(0))  # the positions of the vector that travel
    sizes: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))  # how many, by tensor

    @property
    def values(self) -> int:
        return self.carrier.active


def shape_of(query: Query, channels: int) -> Shape:
    task, models = query.task, query.models
    if not query.devices:
        return Shape()
    if isinstance(task, tasks.Moments):
        return Shape(numbers=2 * channels)
    if isinstance(task, tasks.Losses):
        return Shape(numbers=len(models))
    if len(models) != 1:
        raise RunError(f"a {type(task).__name__} query takes one model, not {len(models)}")
    graph = models[0].graph
    if task.returns != "nothing":
        carrier = models[0].carrier(dense=task.returns == "dense gradient")
        return Shape(int(isinstance(task, tasks.Train)), carrier=carrier, sizes=carrier.sizes(graph.layout))
    match task:
        case tasks.Violation():
            return Shape(numbers=2)
        case tasks.Calibrate():
            return Shape(numbers=2 * range_count(graph))
        case tasks.Evaluate() | tasks.TrainAlone():
            return Shape(counts=graph.classes**2 + 1)
    return Shape()
