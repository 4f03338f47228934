"""A network inside one thread, for sweeps and tests. It carries the same frames as MQTT does."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from wire.meter import PUBACK_BYTES, Meter, Stream, publish_bytes
from wire.network import Job, Link, Listener, Network, Will


class MemoryNetwork(Network):
    def __init__(self) -> None:
        super().__init__()
        self._links: list[_MemoryLink] = []
        self._subscribers: defaultdict[str, list[_MemoryLink]] = defaultdict(list)

    def link(
        self, client_id: str, subscriptions: Sequence[str], listener: Listener, will: Will = None
    ) -> Link:
        link = _MemoryLink(self, listener)
        self._links.append(link)
        for topic_filter in subscriptions:
            self._subscribers[topic_filter].append(link)
        return link

    def start(self) -> None:
        for link in self._links:
            link.listener.connected()

    def submit(self, job: Job) -> None:
        job()

    def close(self) -> None:
        self._subscribers.clear()

    def deliver(self, topic: str, payload: bytes) -> None:
        any_last_level = topic.rpartition("/")[0] + "/+"  # the only wildcard that the protocol uses
        for link in self._subscribers[topic] + self._subscribers[any_last_level]:
            if not link.has_left:
                _count(link.meter.received, link.meter.sent, topic, payload)
                link.listener.received(topic, payload)


class _MemoryLink:
    def __init__(self, network: MemoryNetwork, listener: Listener) -> None:
        self.meter = Meter()
        self.unacknowledged = 0
        self.listener = listener
        self.before_spending: Callable[[int], object] = lambda count: None
        self.has_left = False
        self._network = network

    def leave(self, seconds: float) -> None:
        self.has_left = True

    def publish(self, topic: str, payload: bytes) -> None:
        if not self.has_left:
            _count(self.meter.sent, self.meter.received, topic, payload)
            self._network.defer(lambda: self._network.deliver(topic, payload))


def _count(forth: Stream, back: Stream, topic: str, payload: bytes) -> None:
    forth.count_publish(payload, publish_bytes(topic, len(payload)))
    back.count.acks += PUBACK_BYTES
