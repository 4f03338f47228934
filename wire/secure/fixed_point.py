"""Inputs as integers, side by side in slots that are just wide enough for the sum of all devices.

A device clips each value to the announced range, scales it by its weight, rounds it, and adds its own
limit, so that no slot is negative. Slots never carry into each other, so a sum of inputs is the sum of
each slot. From the lowest bit up they hold the outputs, the numbers, the counts, and a 1 as a check.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wire.errors import ProtocolError
from wire.secure.messages import Encoding, Output

Doubles = NDArray[np.float64]

_COUNT_BITS = 48
_STEPS_PER_DOUBLING = 4


def exponents_for(ranges: Doubles) -> list[int]:
    """Rounded up."""
    return [int(one) for one in np.ceil(np.log2(np.clip(ranges, 2.0**-60, 2.0**60)) * _STEPS_PER_DOUBLING)]


def limit_of(levels: int, weight: int, members: int, total_weight: int) -> int:
    """The largest integer that a device may send, either side of zero."""
    return -(-levels * members * weight // total_weight)


def output_for(name: str, ranges: Doubles, levels: int, weights: Sequence[int], *, fill: bool) -> Output:
    """With the fewest bits that cannot overflow. `fill` spends the room left in them on finer steps."""

    def bits_for(levels: int) -> int:
        return (2 * sum(limit_of(levels, weight, len(weights), total) for weight in weights)).bit_length()

    total = sum(weights)
    bits = bits_for(levels)
    most = (2 ** (bits - 1) - 1) // len(weights)  # unless weights differ, when each limit is rounded up
    finer = most if bits_for(most) == bits else most - 1
    return Output(name, max(levels, finer) if fill else levels, bits, exponents_for(ranges))


@dataclass(frozen=True)
class Totals:
    """Weighted means, with the most that rounding can have moved them, and plain sums of the counts."""

    vectors: list[Doubles]
    numbers: list[float]
    counts: list[int]
    clipped: int
    vector_errors: list[Doubles]
    number_error: float


class FixedPoint:
    def __init__(self, encoding: Encoding, members: int, numbers: int, counts: int) -> None:
        if any(len(output.ranges) != len(encoding.segments) for output in encoding.outputs):
            raise ProtocolError("an output needs a range for each segment")
        self._encoding, self._members, self._length = encoding, members, sum(encoding.segments)
        self._number_levels = 2 ** (encoding.whole_bits + encoding.fraction_bits)
        number_bits = (2 * members * (self._number_levels + 1)).bit_length()
        self._numbers = numbers
        # Two more counts: of the values clipped, and the check.
        self._scalar_bits = [number_bits] * numbers + [_COUNT_BITS] * (counts + 2)
        self._output_bytes = [(self._length * output.bits + 7) // 8 for output in encoding.outputs]
        self.vector_bytes = sum(self._output_bytes)
        self.size = self.vector_bytes + (sum(self._scalar_bits) + 7) // 8

    def encode(
        self,
        vectors: Sequence[NDArray[np.floating]],
        numbers: Sequence[float],
        counts: Sequence[int],
        weight: int,
        random: np.random.Generator,
    ) -> bytes:
        """Vectors are rounded at random, so that small values count on average. Numbers go to the nearest."""
        if weight > self._encoding.total_weight or any(len(vector) != self._length for vector in vectors):
            raise ProtocolError("the encoding does not fit this device's answer")
        parts, clipped, factor = [], 0, self._factor(weight)
        for output, vector in zip(self._encoding.outputs, vectors, strict=True):
            limit = self._limit(output.levels, weight)
            if 2 * limit >> output.bits:
                raise ProtocolError("the encoding has too few bits")
            scaled = vector / self._ranges(output)
            clipped += int(np.count_nonzero(np.abs(scaled) > 1))
            scaled = np.clip(scaled, -1, 1) * (output.levels * factor) + random.random(self._length)
            rounded = np.clip(np.floor(scaled), -limit, limit).astype(np.int64)
            parts.append(_pack(rounded + limit, output.bits))
        largest, limit = 2.0**self._encoding.whole_bits, self._limit(self._number_levels, weight)
        clipped += sum(abs(number) > largest for number in numbers)
        in_steps = (np.clip(numbers, -largest, largest) * factor * 2.0**self._encoding.fraction_bits).tolist()
        scalars = [*(min(max(round(one), -limit), limit) + limit for one in in_steps), *counts, clipped, 1]
        packed = 0
        for scalar, bits in reversed(list(zip(scalars, self._scalar_bits, strict=True))):
            packed = packed << bits | int(scalar)
        return b"".join(parts) + packed.to_bytes(self.size - self.vector_bytes, "little")

    def decode(self, total: bytes, weights: Sequence[int]) -> Totals:
        """`weights` are those of the devices in the sum."""
        packed, scalars = int.from_bytes(total[self.vector_bytes :], "little"), []
        for bits in self._scalar_bits:
            scalars.append(packed & ((1 << bits) - 1))
            packed >>= bits
        *counts, clipped, check = scalars[self._numbers :]
        if check != len(weights):
            raise ProtocolError("the masks did not cancel: a device sent a wrong input or share")
        factors, start, vectors, errors = self._factor(sum(weights)), 0, [], []
        for output, size in zip(self._encoding.outputs, self._output_bytes, strict=True):
            offset = sum(self._limit(output.levels, weight) for weight in weights)
            steps = self._ranges(output) / (output.levels * factors)
            vectors.append((_unpack(total[start : start + size], output.bits, self._length) - offset) * steps)
            errors.append(len(weights) * steps)
            start += size
        offset = sum(self._limit(self._number_levels, weight) for weight in weights)
        step = 2.0**-self._encoding.fraction_bits / factors
        numbers = [(scalar - offset) * step for scalar in scalars[: self._numbers]]
        return Totals(vectors, numbers, counts, clipped, errors, len(weights) * step / 2)

    def _factor(self, weight: int) -> float:
        return self._members * weight / self._encoding.total_weight

    def _limit(self, levels: int, weight: int) -> int:
        return limit_of(levels, weight, self._members, self._encoding.total_weight)

    def _ranges(self, output: Output) -> Doubles:
        ranges = np.exp2(np.array(output.ranges, np.float64) / _STEPS_PER_DOUBLING)
        return np.repeat(ranges, self._encoding.segments)


def _pack(values: NDArray[np.int64], bits: int) -> bytes:
    octets = values.astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)[:, : (bits + 7) // 8]
    if bits % 8 == 0:
        return octets.tobytes()
    return np.packbits(np.unpackbits(octets, 1, bits, "little"), bitorder="little").tobytes()


def _unpack(data: bytes, bits: int, count: int) -> NDArray[np.int64]:
    rows = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits, bitorder="little")
    octets = np.zeros((count, 8), np.uint8)
    octets[:, : (bits + 7) // 8] = np.packbits(rows.reshape(count, bits), 1, "little")
    return octets.view("<i8").ravel()
