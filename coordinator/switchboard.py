"""The coordinator's connection, on which exchanges run to their end or their time limit."""

import logging
import math
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from coordinator.presence import KeyOf, Presence
from wire.address import Topics, is_name
from wire.errors import ProtocolError
from wire.frames import PROTOCOL_VERSION, Frame, Kind
from wire.meter import PUBACK_BYTES, publish_bytes
from wire.network import Network
from wire.transfer import Call

log = logging.getLogger("sparsefleet.coordinator")

_TICK_SECONDS = 0.2
_TICK_SECONDS_A_LINE = 5e-5  # or looking over a large query's lines would be quadratic in their number
_MOST_FRAMES_QUEUED = 256  # for the broker. Later requests wait uncut, and so take no memory of their own
_DRAIN_SECONDS = 0.005
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 10.0, 30.0
_SLACK = 4  # a board gets this many times the longest that it has needed, if that is past the deadline
_RECONNECT_SECONDS = 5.0  # granted to a device whose connection the broker saw end


@dataclass
class Line:
    """One exchange under way."""

    call: Call
    poll_wait: float
    poll_at: float = math.inf  # until its request is sent
    unanswered_since: float | None = None
    heard_at: float = 0.0
    bytes_seen: int = 0  # of all its frames, both ways, with their acknowledgements
    why_lost: str = ""
    garbled: bool = False


class Switchboard:
    """`silence` bounds the wait for the answer to a poll, and `deadline` that for a whole exchange."""

    def __init__(
        self,
        network: Network,
        topics: Topics,
        silence: float,
        deadline: float,
        key_of: KeyOf | None = None,
        keys_as_of: Callable[[], object] = object,
    ) -> None:
        self.topics = topics
        self.session = secrets.randbits(32)
        self.presence = Presence(topics, key_of, keys_as_of)
        self.asked = 0  # devices, in the latest exchange
        self._network, self._silence, self._deadline = network, silence, deadline
        self._lines: dict[str, Line] = {}
        self._on_end: Callable[[str, Line], None] = lambda device, line: None
        self._longest: dict[str, float] = {}  # that each device was seen to work on one request
        self._started = 0.0
        self._warned: set[str] = set()
        self._is_connected = False
        self._outbox: deque[tuple[str, bytes]] = deque()  # emptied beside the socket
        self._link = network.link(f"{topics.prefix}-coordinator-{self.session:08x}", [topics.up("+")], self)

    def connected(self) -> None:
        self._network.defer(self._after_connecting)

    def received(self, topic: str, payload: bytes) -> None:
        self._network.defer(lambda: self._receive(topic, payload))

    def wait_until_connected(self) -> None:
        while not self._is_connected:
            self.listen(_TICK_SECONDS)

    def listen(self, seconds: float) -> None:
        self._network.work(seconds)

    def abort(self, error: BaseException) -> None:
        """Makes whatever is listening raise this error. Any thread may call it."""
        self._network.fail(error)

    def waiting_for(self) -> set[str]:
        """Any thread may call it."""
        return set(self._lines)

    def allow_for(self, longest: Mapping[str, float]) -> None:
        """Takes over the longest times that devices needed before this coordinator started."""
        self._longest.update(longest)

    def call_everyone(self) -> None:
        self._call_on([self.topics.everyone])

    def call(self, devices: Iterable[str]) -> None:
        """Only these are asked to say hello."""
        self._call_on(map(self.topics.down, devices))

    def _call_on(self, topics: Iterable[str]) -> None:
        call = Frame(Kind.CALL, self.session, position=PROTOCOL_VERSION).pack()
        self._outbox.extend((topic, call) for topic in topics)
        self._flush()

    def exchange(self, calls: Mapping[str, Call], on_end: Callable[[str, Line], None]) -> None:
        """Runs each device's call. Each reply or loss goes to `on_end` as it happens."""
        self._on_end, self._started = on_end, time.monotonic()
        started, self.asked = self._started, len(calls)
        first_wait = min(_FIRST_POLL_SECONDS, self._silence / 4)
        self._lines.update({device: Line(call, first_wait) for device, call in calls.items()})
        unsent, next_tick = deque(calls), started + _TICK_SECONDS
        while self._lines:
            self._start_some(unsent)
            self.listen(_DRAIN_SECONDS if unsent else _TICK_SECONDS)
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + max(_TICK_SECONDS, _TICK_SECONDS_A_LINE * len(self._lines))
                self._check_lines(now, started)

    def _start_some(self, unsent: deque[str]) -> None:
        room, now = _MOST_FRAMES_QUEUED - len(self._outbox) - self._link.unacknowledged, time.monotonic()
        while unsent and room > 0:
            if line := self._lines.get(device := unsent.popleft()):
                line.poll_at = now if device in self.presence.disconnected else now + line.poll_wait
                room -= len(first := line.call.start())
                self._queue(device, first)
        self._flush()

    def _check_lines(self, now: float, started: float) -> None:
        overdue = {device: self._why_overdue(device, now, started) for device in self._lines}
        # While the round waits for anyone else, it costs nothing to keep hoping.
        giving_up = all(overdue.values())
        for device, line in list(self._lines.items()):
            if giving_up:
                self._lose(device, overdue[device])
            elif now >= line.poll_at:
                line.poll_wait = min(2 * line.poll_wait, _LONGEST_POLL_SECONDS, self._silence / 4)
                self._poll(device)

    def _why_overdue(self, device: str, now: float, started: float) -> str:
        silent_for = now - (self._lines[device].unanswered_since or now)
        deadline = max(self._deadline, _SLACK * self._longest.get(device, 0))
        if now - started > deadline:
            return f"no reply within the deadline of {deadline:.0f} s"
        if device in self.presence.disconnected and silent_for > min(_RECONNECT_SECONDS, self._silence):
            return "it disconnected"
        return f"silent for {self._silence:g} s" if silent_for > self._silence else ""

    def _poll(self, device: str) -> None:
        if (line := self._lines.get(device)) and line.poll_at < math.inf:
            now = time.monotonic()
            line.poll_at, line.unanswered_since = now + line.poll_wait, line.unanswered_since or now
            self._send(device, [line.call.poll()])

    def _after_connecting(self) -> None:
        if self._is_connected:  # devices that came back before us said hello to nobody
            self.call_everyone()
        self._is_connected = True
        for device in list(self._lines):
            self._poll(device)

    def _receive(self, topic: str, payload: bytes) -> None:
        device = topic.rpartition("/")[2]
        if not is_name(device):
            return
        try:
            frame = self.presence.unseal(device, payload)
            if frame.kind is Kind.HELLO:
                self._hello(device, frame)
            elif frame.kind is Kind.GONE:
                self.presence.gone(device, frame)
                self._poll(device)
            elif frame.session == self.session:
                self.presence.heard(device)
                self._advance(device, frame, publish_bytes(topic, len(payload)))
        except ProtocolError as error:
            if device not in self._warned:
                self._warned.add(device)
                log.warning("ignoring a message from %s: %s", device, error)

    def _hello(self, device: str, frame: Frame) -> None:
        is_new_process, answer = self.presence.hello(device, frame)
        if answer:
            self._outbox.append((self.topics.down(device), self.presence.seal(device, answer)))
            self._flush()
        if is_new_process and device in self._lines:
            self._end(device, "it restarted")
        self._poll(device)  # it may have reconnected, and missed something

    def _advance(self, device: str, frame: Frame, packet_bytes: int) -> None:
        if (line := self._lines.get(device)) and line.poll_at < math.inf:
            line.bytes_seen += packet_bytes + PUBACK_BYTES
            line.heard_at = time.monotonic()
            line.unanswered_since, line.poll_at = None, line.heard_at + line.poll_wait
            try:
                responses = line.call.receive(frame)
            except ProtocolError as error:
                line.garbled = True
                self._end(device, str(error))
                return
            if line.call.reply is None:
                self._send(device, responses)
            else:
                self._end(device)

    def _lose(self, device: str, reason: str) -> None:
        self.presence.present.discard(device)
        self._end(device, reason)

    def _end(self, device: str, why_lost: str = "") -> None:
        line = self._lines.pop(device)
        line.why_lost = why_lost
        self._longest[device] = max(self._longest.get(device, 0), line.heard_at - self._started)
        self._on_end(device, line)

    def _send(self, device: str, outgoing: list[Frame]) -> None:
        self._queue(device, outgoing)
        self._flush()

    def _queue(self, device: str, outgoing: list[Frame]) -> None:
        try:
            payloads = [self.presence.seal(device, frame) for frame in outgoing]
        except ProtocolError as error:  # revoked since it joined
            self._lose(device, str(error))
            return
        topic = self.topics.down(device)
        self._lines[device].bytes_seen += sum(
            publish_bytes(topic, len(one)) + PUBACK_BYTES for one in payloads
        )
        self._outbox.extend((topic, payload) for payload in payloads)

    def _flush(self) -> None:
        def publish() -> None:
            while self._outbox:
                self._link.publish(*self._outbox.popleft())

        if self._outbox:
            self._network.submit(publish)
