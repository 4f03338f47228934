"""What the coordinator and the devices need of a transport.

A network has two places where code runs. Listeners, and whatever is passed to `submit`, run beside the
sockets and must be quick. Whatever is passed to `defer` runs inside `work`, in the program's own thread,
and may take as long as it likes without starving a keep-alive.
"""

import queue
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

from wire.meter import Meter

Job = Callable[[], object]
Will = tuple[str, bytes] | None  # topic and payload, which the broker publishes if the connection breaks


class Listener(Protocol):
    def connected(self) -> None:
        """Called after every connection, once the subscriptions stand."""

    def received(self, topic: str, payload: bytes) -> None: ...


class Link(Protocol):
    meter: Meter
    unacknowledged: int  # published, and not yet taken by the broker
    before_spending: Callable[[int], object]  # told the bytes of a ping or a connection that may follow

    def publish(self, topic: str, payload: bytes) -> None:
        """For listeners and submitted jobs only. Without a connection the payload is dropped."""

    def leave(self, seconds: float) -> None:
        """Disconnects, and connects again only after so long. Called as `publish` is."""


class Network(ABC):
    def __init__(self) -> None:
        self._deferred: queue.SimpleQueue[Job] = queue.SimpleQueue()

    @abstractmethod
    def link(
        self, client_id: str, subscriptions: Sequence[str], listener: Listener, will: Will = None
    ) -> Link:
        """A client that connects when the network starts, and again whenever it must."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def submit(self, job: Job) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def defer(self, job: Job) -> None:
        self._deferred.put(job)

    def fail(self, error: BaseException) -> None:
        """Makes `work` raise this error. Any thread may call it."""

        def throw() -> None:
            raise error

        self.defer(throw)

    def work(self, timeout: float | None) -> None:
        """Waits for a deferred job, then runs all that there are."""
        try:
            job = self._deferred.get(timeout=timeout)
        except queue.Empty:
            return
        job()
        while not self._deferred.empty():
            self._deferred.get()()
