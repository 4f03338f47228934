"""The one paho adapter: any number of MQTT 3.1.1 clients, driven by one thread.

paho's own loop takes a thread for each client and fails past file descriptor 1023, so this one uses
`selectors`. Each connection gets a new paho client: what was in flight is recovered end to end by
`wire.transfer`, which has to be able to do so anyway.
"""

import contextlib
import logging
import random
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.reasoncodes import ReasonCode

from wire.address import Address
from wire.errors import LinkError
from wire.meter import PING_BYTES, Meter
from wire.metered_client import MeteredClient
from wire.network import Job, Link, Listener, Network, Will
from wire.sockets import Dialler
from wire.tls import Refusal, client_context, refusal_in

log = logging.getLogger("sparsefleet.link")

KEEP_ALIVE_SECONDS = 60
_SEND_WINDOW = 10  # paho ignores the broker's own limit
_TICK_SECONDS = 0.25
_LONGEST_TURN_OF_A_TWIN_SECONDS = 1.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.2, 15.0


class MqttNetwork(Network):
    """`patience` bounds the wait for the first connection; later ones are retried for ever."""

    def __init__(self, address: Address, patience: float = 3.0, keep_alive: int = KEEP_ALIVE_SECONDS) -> None:
        super().__init__()
        self.address, self.patience, self.keep_alive = address, patience, keep_alive
        self.tls = client_context(address.login) if address.tls else None
        self.selector = selectors.DefaultSelector()
        self._links: list[_MqttLink] = []
        self._submitted: deque[Job] = deque()
        self.closing = False
        self._bell, self._bell_push = socket.socketpair()
        self._bell_push.setblocking(False)
        self.selector.register(self._bell, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def link(
        self, client_id: str, subscriptions: Sequence[str], listener: Listener, will: Will = None
    ) -> Link:
        self._links.append(_MqttLink(self, client_id, subscriptions, listener, will))
        return self._links[-1]

    def start(self) -> None:
        self._thread.start()

    def submit(self, job: Job) -> None:
        self._submitted.append(job)
        with contextlib.suppress(BlockingIOError):  # then it is ringing already
            self._bell_push.send(b"\0")

    def close(self) -> None:
        self.closing = True
        if self._thread.is_alive():
            self.submit(lambda: None)
            self._thread.join(timeout=2)
        if not self._thread.is_alive():
            for resource in (self.selector, self._bell, self._bell_push):
                resource.close()

    def _run(self) -> None:
        try:
            next_tick = 0.0
            while not self.closing:
                if time.monotonic() >= next_tick:
                    for link in self._links:
                        link.tick()
                    next_tick = time.monotonic() + _TICK_SECONDS
                self._serve_sockets(_TICK_SECONDS)
            # A reply sent just before closing must reach the broker.
            give_up = time.monotonic() + 1
            self._serve_sockets(0)
            while any(link.unacknowledged for link in self._links) and time.monotonic() < give_up:
                self._serve_sockets(0.05)
        except Exception as error:  # or the program would wait for ever on a thread that is gone
            self.fail(error)
        finally:
            for link in self._links:
                link.disconnect()

    def _serve_sockets(self, timeout: float) -> None:
        for key, events in self.selector.select(timeout):
            if key.data is None:
                self._bell.recv(4096)
            else:
                key.data.serve(events)
        while self._submitted:
            self._submitted.popleft()()


class _MqttLink:
    def __init__(
        self,
        network: MqttNetwork,
        client_id: str,
        subscriptions: Sequence[str],
        listener: Listener,
        will: Will,
    ) -> None:
        self.meter = Meter()
        self.unacknowledged = 0
        self.before_spending: Callable[[int], object] = lambda count: None
        self._connecting_bytes = 0  # of the first connection
        self._network, self._client_id, self._will = network, client_id, will
        self._subscriptions, self._listener = subscriptions, listener
        self._client: MeteredClient | None = None
        self._dialler = Dialler(network.address, network.tls)
        if self._dialler.adds_bytes:
            self.meter.socket_bytes = self._dialler.socket_bytes
        self._subscribed = self._ever_subscribed = False
        self._subscribed_at = 0.0
        self._first_attempt_at: float | None = None
        self._retry_at, self._retry_delay = 0.0, _FIRST_RETRY_SECONDS
        self._trouble = self._last_warning = ""

    def publish(self, topic: str, payload: bytes) -> None:
        if self._client and self._subscribed:
            self.unacknowledged += 1
            self._client.publish(topic, payload, qos=1)
            self._flush()

    def serve(self, events: int) -> None:
        if self._client and events & selectors.EVENT_READ:
            self._client.loop_read()
            # TLS may hold decrypted bytes that the selector cannot see.
            while self._client and self._client.has_unread_bytes():
                self._client.loop_read()
        self._flush()

    def tick(self) -> None:
        now = time.monotonic()
        self._first_attempt_at = self._first_attempt_at or now
        if self._client or now >= self._retry_at:
            self.before_spending(PING_BYTES if self._client else self._connecting_bytes)
        if self._client:
            self._client.loop_misc()
            self._flush()
        elif now >= self._retry_at:
            self._connect()
        if not self._ever_subscribed and now - self._first_attempt_at > self._network.patience:
            raise LinkError(f"cannot reach the broker at {self._network.address}: {self._trouble}")

    def leave(self, seconds: float) -> None:
        self._subscribed = False  # this is no loss to warn of
        self.disconnect()
        self._client, self._retry_at = None, time.monotonic() + seconds

    def disconnect(self) -> None:
        if self._client:
            self._client.hang_up()

    def _connect(self) -> None:
        network = self._network
        client = MeteredClient(self._client_id, network.address.login, self._dialler, self.meter)
        client.max_inflight_messages = _SEND_WINDOW
        if self._will:
            client.will_set(*self._will, qos=1)
        client.on_socket_open = self._on_socket_open
        client.on_socket_close = self._on_socket_close
        client.on_socket_register_write = lambda *_: None  # `_flush` does the writing
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_publish = self._on_publish
        client.on_message = self._on_message
        self._client, self._trouble = client, "it does not answer as an MQTT broker"
        try:
            client.connect(network.address.host, network.address.port, network.keep_alive)
        except (OSError, ValueError) as error:
            self._trouble = getattr(error, "strerror", None) or str(error)
            self._retry_later()
            if refusal := refusal_in(error):
                # Until the handshake is over, anyone on the path could claim a revocation.
                self._refused(refusal._replace(revoked=False))
        self._flush()

    def _flush(self) -> None:
        if self._client and self._client.want_write():
            self._client.loop_write()
        if self._client and (connection := self._client.socket()):
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._client.want_write() else 0)
            self._network.selector.modify(connection.fileno(), events, self)

    def _retry_later(self) -> None:
        self._client, self._subscribed, self.unacknowledged = None, False, 0
        # Jitter keeps a fleet from storming a broker that has just come back.
        self._retry_at = time.monotonic() + self._retry_delay * random.uniform(0.5, 1)
        longest = _LONGEST_RETRY_SECONDS if self._ever_subscribed else 1.0
        self._retry_delay = min(2 * self._retry_delay, longest)

    def _on_socket_open(self, _client: paho.Client, _data: Any, connection: Any) -> None:
        self._network.selector.register(connection.fileno(), selectors.EVENT_READ, self)

    def _on_socket_close(self, _client: paho.Client, _data: Any, connection: Any) -> None:
        self._network.selector.unregister(connection.fileno())
        self.meter.received.connection_lost()
        self.meter.sent.connection_lost()
        self._dialler.about_to_close()
        if self._client and (refusal := refusal_in(self._client.tls_error)):
            self._refused(refusal)
        elif self._subscribed and not self._network.closing:
            at_once = self._will and time.monotonic() < self._subscribed_at + _LONGEST_TURN_OF_A_TWIN_SECONDS
            hint = " (is another board using this id?)" if at_once else ""
            log.warning("lost the broker at %s%s; trying again", self._network.address, hint)
        self._retry_later()

    def _on_connect(self, client: paho.Client, _data: Any, _flags: Any, reason: ReasonCode, _: Any) -> None:
        if reason.is_failure:
            why = f"refused the connection ({reason}): check the login and its access rules"
            self._refused(Refusal(why, may_pass=reason == "Server unavailable"))
        elif self._subscriptions:
            client.subscribe([(topic, 1) for topic in self._subscriptions])
        else:
            self._ready()

    def _on_subscribe(
        self, client: paho.Client, _data: Any, _id: int, codes: list[ReasonCode], _: Any
    ) -> None:
        if any(code.is_failure for code in codes):
            topics = " and ".join(self._subscriptions)
            self._refused(Refusal(f"refused a subscription to {topics}: check its access rules"))
            client.disconnect()
        else:
            self._ready()

    def _ready(self) -> None:
        self._connecting_bytes = self._connecting_bytes or self.meter.read().total
        self._subscribed = self._ever_subscribed = True
        self._subscribed_at = time.monotonic()
        self._retry_delay, self._last_warning = _FIRST_RETRY_SECONDS, ""
        self._listener.connected()

    def _on_publish(self, *_: Any) -> None:
        self.unacknowledged -= 1

    def _on_message(self, _client: paho.Client, _data: Any, message: paho.MQTTMessage) -> None:
        if not message.retain:  # nothing of ours is retained, so this is a stranger's or a replay
            self._listener.received(message.topic, bytes(message.payload))

    def _refused(self, refusal: Refusal) -> None:
        """A broker that once let us in may do so again, unless it says that we are revoked."""
        line = f"the broker at {self._network.address} {refusal.why}"
        self._trouble = f"it {refusal.why}"
        if refusal.revoked or not (self._ever_subscribed or refusal.may_pass):
            self._network.fail(LinkError(line))
        elif line != self._last_warning:
            self._last_warning = line
            log.warning("%s; trying again", line)
