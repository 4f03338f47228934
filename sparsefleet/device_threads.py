"""Lets the workers of a simulation share their cores.

A device belongs to one worker, and a round seldom draws as many from each. With a second thread, the worker
that drew more takes over the core of one that has finished: the runtime does not hold the interpreter's lock.
A thread works only while it holds a token, since more threads than cores evict each other's caches.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from wire.network import Job

THREADS = 2

Tokens = tuple[int, int]  # the ends of a pipe that holds a byte for each


@contextlib.contextmanager
def shared_tokens(count: int) -> Iterator[Tokens]:
    take, give = os.pipe()
    try:
        os.write(give, bytes(count))
        yield take, give
    finally:
        os.close(take)
        os.close(give)


class DeviceThreads:
    """`fail` is told of whatever a job raises."""

    def __init__(self, tokens: Tokens, fail: Callable[[BaseException], None]) -> None:
        (self._take, self._give), self._fail = tokens, fail
        self._turns: SimpleQueue[Job] = SimpleQueue()
        for _ in range(THREADS):
            threading.Thread(target=self._run, name="devices", daemon=True).start()

    def queue(self) -> Callable[[Job], None]:
        """One device's `defer`: its jobs run one after another, in order."""
        jobs, busy = deque[Job](), threading.Lock()

        def take_turn() -> None:
            with busy:
                token = os.read(self._take, 1)
                try:
                    jobs.popleft()()
                finally:
                    os.write(self._give, token)

        def defer(job: Job) -> None:
            jobs.append(job)
            self._turns.put(take_turn)

        return defer

    def _run(self) -> None:
        while True:
            try:
                self._turns.get()()
            except Exception as error:
                self._fail(error)
