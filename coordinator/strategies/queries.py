"""How a strategy talks to the fleet: `await ask(Query(...))`.

There is no event loop. A strategy is a coroutine only so that it can stop at a query, and so that
`together` can send the queries of several clusters at once.
"""

import types
from collections.abc import Callable, Coroutine, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from learn.layout import Floats
from learn.model import Model
from wire.tasks import DeviceTask

T = TypeVar("T")
Steps = Coroutine[Any, Any, T]


@dataclass(frozen=True)
class Query:
    task: DeviceTask
    models: Sequence[Model]
    devices: Sequence[str]
    outputs: Sequence[str] = ("value",)  # means to take of the returned vectors: value, square, sign
    by_records: bool = False  # weigh devices by their training records, rather than equally
    each: bool = False  # needs every device's own answer, not only the means
    optional: bool = False  # no quorum is waited for
    # For Losses. If only their differences matter, secure aggregation gives each less the first, and so
    # can let other devices score the first model again.
    relative: bool = False
    choice: bool = False  # for Losses: needs only which model each device has the least loss with
    # With `each`: what to keep of a device's vector, worked out as it arrives. The means are not affected.
    condense: Callable[[Floats], Floats] | None = None


@dataclass(frozen=True)
class Answer:
    vector: Floats
    numbers: NDArray[np.float64]
    counts: list[int]


@dataclass
class Answers:
    """Means are over those who answered. If nobody did, there are none."""

    devices: list[str] = field(default_factory=list)
    mean: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    numbers: list[float] = field(default_factory=list)
    each: dict[str, Answer] = field(default_factory=dict)
    choices: dict[str, int] = field(default_factory=dict)
    error: float = 0.0  # the most by which rounding can have moved any of the numbers


@types.coroutine
def _ask_all(queries: list[Query]) -> Generator[list[Query], list[Answers], list[Answers]]:
    return (yield queries)


async def ask(query: Query) -> Answers:
    return (await _ask_all([query]))[0]


async def together(parts: Iterable[Steps[T]]) -> list[T]:
    """Runs coroutines that ask different devices, in step. Returns their results in order."""
    running = dict(enumerate(parts))
    results: dict[int, T] = {}
    inbox: dict[int, list[Answers] | None] = dict.fromkeys(running)
    while inbox:
        asked: dict[int, list[Query]] = {}
        for number, answers in inbox.items():
            try:
                asked[number] = running[number].send(answers)
            except StopIteration as end:
                results[number] = end.value
        queries = [query for own in asked.values() for query in own]
        replies = iter(await _ask_all(queries) if queries else ())
        inbox = {number: [next(replies) for _ in own] for number, own in asked.items()}
    return [results[number] for number in running]


def drive(steps: Steps[T], answer: Callable[[list[Query]], list[Answers]]) -> T:
    """Runs a strategy's coroutine to its end against a fleet."""
    answers: list[Answers] | None = None
    while True:
        try:
            queries = steps.send(answers)
        except StopIteration as end:
            result: T = end.value
            return result
        answers = answer(queries)
