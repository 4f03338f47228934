"""The payload of every MQTT message: a fixed header, then data."""

import struct
from enum import IntEnum
from typing import NamedTuple

from wire.errors import ProtocolError

PROTOCOL_VERSION = 1
BUDGET_SPENT = 1  # the position of a GONE from a device that will not be back in this run

# This layout, CALL and HELLO stay as they are in every version, so that a mismatch can be named.
HEADER = struct.Struct("!BIIHH")


class Kind(IntEnum):
    CALL = 1  # coordinator to everyone: who is there? position = protocol version
    HELLO = 2  # device: I am. position = protocol version, total = 1 if busy, data = its process's id
    CHUNK = 3  # part `position` of `total` of a request or a reply
    POLL = 4  # coordinator: how far are you? total = a token to echo
    HAVE = 5  # device: I hold the request's first `position` chunks, and no reply yet
    READY = 6  # device: the reply's chunks were sent before this frame
    PULL = 7  # coordinator: send the reply's chunks from `position` on
    GONE = 8  # the device's will: the process in `data` has lost its connection
    TWIN = 9  # coordinator: the process in `data` uses another board's id, and must stop
    CLAIM = 10  # a coordinator to others: does anyone run this fleet?
    TAKEN = 11  # the answer, to the claim's session: I do
    PROVE = 12  # coordinator to the process in `data`: say hello again, with this session and exchange


class Frame(NamedTuple):
    kind: Kind
    session: int  # random, one for each coordinator process
    exchange: int = 0  # grows within a session
    position: int = 0
    total: int = 0
    data: bytes = b""

    def pack(self) -> bytes:
        return HEADER.pack(*self[:5]) + self.data


def unpack(payload: bytes) -> Frame:
    try:
        kind, session, exchange, position, total = HEADER.unpack_from(payload)
        return Frame(Kind(kind), session, exchange, position, total, payload[HEADER.size :])
    except (struct.error, ValueError):
        raise ProtocolError("not a sparsefleet frame") from None
