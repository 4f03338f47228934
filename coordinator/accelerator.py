"""Where a run's heavy arithmetic is done: here on the processor, or in `coordinator.batched` on a GPU."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from learn.graph import Graph
from learn.layout import Array, Floats, Labels, Namespace
from learn.learner import Learner
from learn.mask import Mask

Job = Callable[[], object]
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

    def deferring(self, defer: Callable[[Job], None]) -> Callable[[Hashable, Job], None]:
        """The same for jobs that come one by one, each with its owner, whose jobs must not overlap."""
        return lambda owner, job: defer(job)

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
