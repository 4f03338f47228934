"""Puts a device on a network."""

import logging
import math
import secrets
import time
from collections.abc import Callable

from edge_client.count import Key, RunningCount
from edge_client.device import Device
from edge_client.memory_limit import TOO_LARGE, largest_request
from wire import frames
from wire.address import Topics
from wire.errors import LinkError, ProtocolError
from wire.frames import BUDGET_SPENT, PROTOCOL_VERSION, Frame, Kind
from wire.messages import Answer, Farewell, Reply, Request, Result, Welcome, decode_request, encode
from wire.meter import with_overheads
from wire.network import Job, Network
from wire.seal import PROCESS_ID_BYTES, seal, unseal
from wire.transfer import Responder

log = logging.getLogger("sparsefleet.device")

_WARNING_SECONDS = 60  # between complaints, so that junk cannot fill the log
_OFFLINE_SECONDS = 24 * 3600  # once the budget is spent; after that, a later run can find the board


class Agent:
    """Frames are handled beside the socket, so polls and keep-alives are answered during training.

    `defer` may stand in for the network's. It must run this device's jobs one after another.
    """

    def __init__(
        self,
        device: Device,
        network: Network,
        topics: Topics,
        key: bytes | None = None,
        defer: Callable[[Job], None] | None = None,
    ) -> None:
        self._device, self._network, self._topics, self._key = device, network, topics, key
        self._defer = defer or network.defer
        self._up = topics.up(device.name)
        self._process = secrets.token_bytes(PROCESS_ID_BYTES)
        self._responder = Responder(largest_request())
        self._warned_at = -math.inf
        self._unfinished, self._said_busy = 0, False
        will = self._up, seal(Frame(Kind.GONE, 0, data=self._process), key, self._up, self._process)
        subscriptions = [topics.down(device.name), topics.everyone]
        self._link = network.link(f"{topics.prefix}-device-{device.name}", subscriptions, self, will)
        self._count = RunningCount(self._link.meter)
        self._most_bytes: int | None = None  # what the link's meter may reach in this run
        self._link.before_spending = self._can_spend
        self.runs_finished = 0

    def say_goodbye(self) -> None:
        """A clean disconnection publishes no will, and the round would wait for this device."""
        if self._device.is_in_a_run:
            self._network.submit(lambda: self._send([Frame(Kind.GONE, 0, data=self._process)]))

    def share(self, prediction: bytes) -> None:
        """From any thread. It is dropped rather than queued, and never spends a run's `device_budget`."""

        def publish() -> None:
            if self._most_bytes is None and not self._link.unacknowledged:
                self._link.publish(self._topics.predictions(self._device.name), prediction)

        self._network.submit(publish)

    def connected(self) -> None:
        log.info("connected to the broker")
        self._say_hello()

    def received(self, topic: str, payload: bytes) -> None:
        try:
            # Anyone may call: all that it brings is a hello.
            if topic == self._topics.everyone or payload.startswith(bytes([Kind.CALL])):
                self._called(frames.unpack(payload))
            else:
                self._addressed(unseal(payload, self._key, topic, self._process))
        except ProtocolError as error:
            if time.monotonic() > self._warned_at + _WARNING_SECONDS:
                self._warned_at = time.monotonic()
                log.warning("ignored a message on %s: %s", topic, error)

    def _called(self, call: Frame) -> None:
        self._say_hello()
        if call.position != PROTOCOL_VERSION:
            raise ProtocolError(f"its coordinator speaks protocol {call.position}, not {PROTOCOL_VERSION}")

    def _addressed(self, frame: Frame) -> None:
        if frame.kind is Kind.TWIN:
            if frame.data == self._process:
                self._network.fail(LinkError(f"another board is already using the id {self._device.name}"))
            return
        if frame.kind is Kind.PROVE:
            if frame.data == self._process:
                self._say_hello((frame.session, frame.exchange))
            return
        earlier_key = self._responder.key
        responses, request = self._responder.receive(frame)
        if self._responder.key != earlier_key:
            self._count.request_begins()
        self._send(responses)
        if request is not None:
            key, self._unfinished = self._responder.key, self._unfinished + 1
            self._defer(lambda: self._work(key, request))

    def _say_hello(self, challenge: Key = (0, 0)) -> None:
        self._count.about_to_say_hello()
        self._said_busy = self._unfinished > 0
        self._send([Frame(Kind.HELLO, *challenge, PROTOCOL_VERSION, self._said_busy, self._process)])

    def _work(self, key: Key, data: bytes) -> None:
        if key != self._responder.key:  # the coordinator has moved on
            self._network.submit(self._finished)
            return
        request: Request | None = None
        try:
            if not data:
                raise ProtocolError(TOO_LARGE)
            request = decode_request(data)
            answer = self._device.answer(*key, request)
        except ProtocolError as error:
            answer = self._device.refuse(str(error))
        self._network.submit(lambda: self._reply(key, request, answer))
        if isinstance(request, Farewell) and isinstance(answer, Result):
            self.runs_finished += 1

    def _reply(self, key: Key, request: Request | None, answer: Answer) -> None:
        if key == self._responder.key:
            since = request.counted_to if isinstance(request, Welcome) else self._count.latest
            traffic, continues = self._count.report(key, since)
            if isinstance(request, Welcome):
                before = self._link.meter.read().total - traffic.total
                self._most_bytes = None if request.allowance is None else before + request.allowance
            self._send(self._responder.answer(encode(Reply(answer, traffic, continues))))
            if isinstance(request, Farewell) and isinstance(answer, Result):
                self._most_bytes = None
                self._count.run_ends()
        self._finished()

    def _finished(self) -> None:
        self._unfinished -= 1
        if self._said_busy and not self._unfinished:
            self._say_hello()

    def _send(self, responses: list[Frame]) -> None:
        if responses and self._can_spend(sum(len(frame.data) for frame in responses)):
            for frame in responses:
                self._link.publish(self._up, seal(frame, self._key, self._up, self._process))

    def _can_spend(self, count: int) -> bool:
        """If not, the device leaves the network."""
        if (
            self._most_bytes is None
            or self._link.meter.read().total + with_overheads(count) <= self._most_bytes
        ):
            return True
        log.warning("this run's device_budget is spent: offline for a day, or until restarted")
        self._most_bytes = None
        self._send([Frame(Kind.GONE, 0, position=BUDGET_SPENT, data=self._process)])
        self._link.leave(_OFFLINE_SECONDS)
        self.runs_finished += 1
        return False
