"""Runs ordinary sequential jobs side by side, so that what they ask for can be done for many at once.

Each job is a greenlet: one runs at a time, and it gives way only in `ask`.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from greenlet import getcurrent, greenlet

from coordinator.accelerator import Defer, Job, Queues

Call = Callable[[Any], list[Any]]  # from a list of items to their results


@dataclass
class _Request:
    job: greenlet
    wanted: int
    results: list[Any] = field(default_factory=list)


class Lockstep:
    def __init__(self) -> None:
        self._waiting: defaultdict[tuple[Call, int], deque[tuple[Any, _Request]]] = defaultdict(deque)
        self._unfinished: dict[Hashable, greenlet] = {}

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def start(self, job: Job, owner: Hashable) -> None:
        """Runs the job until it waits. An owner's jobs never overlap."""

        def run() -> None:
            try:
                job()
            finally:
                del self._unfinished[owner]

        if owner in self._unfinished:
            self.finish()
        self._unfinished[owner] = greenlet(run)
        self._unfinished[owner].switch()
        while full := [kind for kind, queue in self._waiting.items() if len(queue) >= kind[1]]:
            self._serve(*full[0])

    def finish(self) -> None:
        """Runs all jobs to their end."""
        while self._waiting:
            self._serve(*next(iter(self._waiting)))

    def ask(self, call: Call, width: int, items: Sequence[Any]) -> list[Any]:
        """What `call` gives for the items. It takes up to `width` at a time, other jobs' among them."""
        job = getcurrent()
        if job not in self._unfinished.values():
            return [
                one for first in range(0, len(items), width) for one in call(items[first : first + width])
            ]
        request = _Request(job, len(items))
        self._waiting[call, width].extend((item, request) for item in items)
        assert job.parent
        job.parent.switch()
        return request.results

    def _serve(self, call: Call, width: int) -> None:
        queue = self._waiting[call, width]
        items, requests = zip(*(queue.popleft() for _ in range(min(width, len(queue)))), strict=True)
        if not queue:
            del self._waiting[call, width]
        for request, result in zip(requests, call(items), strict=True):
            request.results.append(result)
            if len(request.results) == request.wanted:
                request.job.switch()


def queues_in(lockstep: Lockstep, defer: Defer) -> Queues:
    """Defers jobs to run in lockstep. Lanes wait to fill for as long as further jobs are queued."""
    latest = 0

    def start(job: Job, owner: Hashable) -> None:
        nonlocal latest
        number = latest = latest + 1
        lockstep.start(job, owner)
        if not lockstep.is_idle:
            defer(lambda: lockstep.finish() if number == latest else None)

    def queue() -> Defer:
        owner = object()
        return lambda job: defer(lambda: start(job, owner))

    return queue
