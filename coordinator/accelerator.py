"""Where a run's heavy arithmetic is done: here on the processor, or in `coordinator.batched` on a GPU."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from learn.graph import Graph
from learn.layout import Array, Floats, Labels, Namespace
from learn.learner import Learner
from learn.mask import Mask

MOST_LANES = 256  # devices that a GPU trains at once

Job = Callable[[], object]
Defer = Callable[[Job], None]
Queues = Callable[[], Defer]  # gives each device its own, whose jobs never overlap
Item = TypeVar("Item")
Result = TypeVar("Result")


class Accelerator:
    name = "cpu"
    xp: Namespace = np

    def learner(self, graph: Graph, windows: Floats, labels: Labels, mask: Mask, penalty: float) -> Learner:
        from learn.board_learners import board_learner  # reading a run does without the runtime

        return board_learner(graph, windows, labels, mask, penalty)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        """As `map`. A GPU runs side by side what these calls ask of its learners."""
        return map(function, items)

    def queues(self, defer: Defer) -> Queues:
        """The same for devices' jobs, which come one by one and are run by `defer`."""
        return lambda: defer

    def put(self, array: NDArray[Any]) -> Array:
        """For `xp` to work on. It may share the array's memory."""
        return array

    def get(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)


PROCESSOR = Accelerator()
_CURRENT = ContextVar("accelerator", default=PROCESSOR)
current = _CURRENT.get


@contextlib.contextmanager
def using(accelerator: Accelerator) -> Iterator[None]:
    token = _CURRENT.set(accelerator)
    try:
        yield
    finally:
        _CURRENT.reset(token)
