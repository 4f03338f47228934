"""A board's health after a training, in a few bytes of fixed size."""

import struct

import msgspec

from wire.errors import ProtocolError

MOST_TESTED = 255

_LAYOUT = struct.Struct("!IHbBB")
_UNKNOWN_CELSIUS = -128


class Vitals(msgspec.Struct, frozen=True):
    milliseconds: int  # of work
    memory_mb: int  # the process's peak resident size
    celsius: int | None
    correct: int  # test windows that the model as received got right,
    tested: int  # of so many

    def pack(self) -> bytes:
        celsius = _UNKNOWN_CELSIUS if self.celsius is None else max(min(self.celsius, 127), -127)
        sizes = min(self.milliseconds, 2**32 - 1), min(self.memory_mb, 2**16 - 1)
        return _LAYOUT.pack(*sizes, celsius, self.correct, self.tested)

    @classmethod
    def unpack(cls, data: bytes) -> "Vitals":
        if len(data) != _LAYOUT.size or data[-2] > data[-1]:
            raise ProtocolError("its vitals are garbled")
        milliseconds, memory_mb, celsius, *score = _LAYOUT.unpack(data)
        return cls(milliseconds, memory_mb, None if celsius == _UNKNOWN_CELSIUS else celsius, *score)
