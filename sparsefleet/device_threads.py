"""Lets the simulated devices of one process work two at a time.

A device belongs to one process, and a round seldom draws as many from each. With a second thread, the process
that drew more takes over the core of one that has finished: the runtime does not hold the interpreter's lock.
"""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from wire.network import Job

THREADS = 2


class DeviceThreads:
    """`fail` is told of whatever a job raises."""

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail
        self._turns: SimpleQueue[Job] = SimpleQueue()
        for _ in range(THREADS):
            threading.Thread(target=self._run, name="devices", daemon=True).start()

    def queue(self) -> Callable[[Job], None]:
        """One device's `defer`: its jobs run one after another, in order."""
        jobs, busy = deque[Job](), threading.Lock()

        def take_turn() -> None:
            with busy:
                jobs.popleft()()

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
