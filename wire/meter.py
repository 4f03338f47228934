"""Counts the bytes of one client's connections, by reading the MQTT packets as they pass its socket."""

from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec.structs import astuple

from wire import frames
from wire.errors import ProtocolError
from wire.transfer import chunk_sizes

PUBACK_BYTES = 4
PING_BYTES = 4  # with its answer
TLS_RECORD_BYTES = 22  # what TLS 1.3 adds to each write of up to 16 KiB
_PUBLISH, _PUBACK, _PINGREQ, _PINGRESP = 3, 4, 12, 13
_HEAD_BYTES = 128  # enough for the longest topic and the frame header behind it

_Bytes = Annotated[int, msgspec.Meta(ge=0, le=2**48)]


class Count(msgspec.Struct, array_like=True):
    """Bytes in one direction, as whole MQTT packets."""

    messages: _Bytes = 0  # each chunk of a request or reply, the first time
    repeats: _Bytes = 0  # chunks again, and packets torn by a lost connection
    signals: _Bytes = 0  # all other frames
    acks: _Bytes = 0  # PUBACK
    keep_alive: _Bytes = 0  # PINGREQ, PINGRESP
    connection: _Bytes = 0  # CONNECT, SUBSCRIBE and their answers

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def __sub__(self, earlier: "Count") -> "Count":
        return Count(*(now - then for now, then in zip(astuple(self), astuple(earlier), strict=True)))


class Traffic(msgspec.Struct, array_like=True):
    """Both directions of a device's connection."""

    down: Count = msgspec.field(default_factory=Count)
    up: Count = msgspec.field(default_factory=Count)
    wrapping: Annotated[int, msgspec.Meta(ge=-(2**48), le=2**48)] = 0  # TLS and WebSocket bytes, both ways

    @property
    def total(self) -> int:
        return self.down.total + self.up.total + self.wrapping

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(self.down - earlier.down, self.up - earlier.up, self.wrapping - earlier.wrapping)


def publish_bytes(topic: str, payload_bytes: int) -> int:
    """The size of a QoS 1 PUBLISH packet of MQTT 3.1.1."""
    body = 2 + len(topic.encode()) + 2 + payload_bytes
    return 1 + (body.bit_length() + 6) // 7 + body


def with_overheads(packet_bytes: int) -> int:
    """At least what so many bytes of packets cost with their acknowledgements, TLS, and a goodbye after."""
    return packet_bytes + packet_bytes // 100 + 400


def message_bytes(topic: str, length: int, tag_bytes: int = 0) -> tuple[int, int]:
    """What a message of this length takes: as the payloads of its chunks, and as MQTT packets."""
    payloads = [frames.HEADER.size + size + tag_bytes for size in chunk_sizes(length)]
    return sum(payloads), sum(publish_bytes(topic, payload) for payload in payloads)


class Stream:
    """One direction. `feed` takes bytes in whatever pieces the socket gave them."""

    def __init__(self) -> None:
        self.count = Count()
        self._exchange = (0, 0)
        self._positions_seen: set[int] = set()
        self._start_packet()

    def _start_packet(self) -> None:
        self._fixed_header = bytearray()
        self._head = bytearray()
        self._left: int | None = None
        self._size = 0

    def feed(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            if self._left is None:
                taken = 1
                self._fixed_header.append(rest[0])
                if len(self._fixed_header) > 1 and rest[0] < 128:
                    digits = self._fixed_header[1:]
                    self._left = sum((digit & 127) << (7 * place) for place, digit in enumerate(digits))
            else:
                taken = min(self._left, len(rest))
                self._head += rest[: min(taken, _HEAD_BYTES - len(self._head))]
                self._left -= taken
            self._size += taken
            rest = rest[taken:]
            if self._left == 0:
                self._end_packet()

    def connection_lost(self) -> None:
        self.count.repeats += self._size
        self._start_packet()

    def _end_packet(self) -> None:
        packet_type = self._fixed_header[0] >> 4
        if packet_type == _PUBLISH:
            packet_id_bytes = 2 if self._fixed_header[0] & 0b110 else 0
            payload_start = 2 + int.from_bytes(self._head[:2], "big") + packet_id_bytes
            self.count_publish(bytes(self._head[payload_start:]), self._size)
        elif packet_type == _PUBACK:
            self.count.acks += self._size
        elif packet_type in (_PINGREQ, _PINGRESP):
            self.count.keep_alive += self._size
        else:
            self.count.connection += self._size
        self._start_packet()

    def count_publish(self, payload: bytes, packet_bytes: int) -> None:
        try:
            frame = frames.unpack(payload[: frames.HEADER.size])
        except ProtocolError:
            frame = None
        if frame is None or frame.kind is not frames.Kind.CHUNK:
            self.count.signals += packet_bytes
            return
        exchange = (frame.session, frame.exchange)
        if frame.session != self._exchange[0] or exchange > self._exchange:
            self._exchange, self._positions_seen = exchange, set()
        if exchange == self._exchange and frame.position not in self._positions_seen:
            self._positions_seen.add(frame.position)
            self.count.messages += packet_bytes
        else:
            self.count.repeats += packet_bytes


class Meter:
    """Outlives reconnections."""

    def __init__(self) -> None:
        self.received = Stream()
        self.sent = Stream()
        self.socket_bytes: Callable[[], int] | None = None  # where they are more than the MQTT bytes

    def read(self) -> Traffic:
        """The totals so far, as a device sees them: it receives down and sends up."""
        down, up = self.received.count, self.sent.count
        wrapping = self.socket_bytes() - down.total - up.total if self.socket_bytes else 0
        return Traffic(down, up, wrapping) - Traffic()  # a copy
