"""Whole numbers in little more than their entropy, with zlib's Huffman coder.

A Huffman code spends a bit or more on each symbol, and its table grows with the alphabet. So each
number's lowest bits, which are noise, go raw, and the rest goes as half a byte: two numbers to a symbol.
"""

import zlib

import numpy as np
from numpy.typing import NDArray

from wire.errors import ProtocolError

Naturals = NDArray[np.uint32]

_ESCAPE = 15  # the half byte of a number that does not fit in one, and follows in four bytes
_USUAL_HIGH_PART = 2.5  # at most, on average: above it escapes cost more than a raw bit does
_NO_HEADER = -15
_HALVES = np.array([divmod(byte, 16) for byte in range(256)], np.uint32).view(np.uint64).ravel()


def pack(numbers: Naturals) -> bytes:
    """One byte with the count of raw bits, the raw bits, then the deflated half bytes and escapes."""
    mean = float(numbers.mean()) if len(numbers) else 0.0
    usual = int(mean / _USUAL_HIGH_PART).bit_length()
    # A few huge numbers, or many zeros, make the mean a poor guide.
    return min((_packed(numbers, raw_bits) for raw_bits in {usual, max(usual - 1, 0), 0}), key=len)


def unpack(data: bytes, count: int) -> Naturals:
    pairs, row = (count + 1) // 2, (count + 7) // 8
    raw_bits = data[0] if data else 0
    try:
        inflater = zlib.decompressobj(_NO_HEADER)
        symbols = inflater.decompress(data[1 + raw_bits * row :], pairs + 4 * count + 1)
        both = np.frombuffer(symbols, np.uint8, pairs)
        numbers = _HALVES.take(both).view(np.uint32)[:count]
        escaped = np.flatnonzero(numbers == _ESCAPE)
        if raw_bits > 31 or not inflater.eof or inflater.unused_data:
            raise ValueError
        escapes = np.frombuffer(symbols[pairs:], np.uint8).reshape(4, len(escaped))
    except (zlib.error, ValueError):
        raise ProtocolError(f"its {len(data):,} bytes do not hold {count:,} coded values") from None
    numbers[escaped] = escapes.T.copy().view("<u4").ravel()
    for bit in range(raw_bits):
        numbers <<= 1
        numbers |= np.unpackbits(np.frombuffer(data, np.uint8, row, 1 + bit * row), count=count)
    return numbers


def most_bytes(count: int) -> int:
    return 5 * count + 64


def fold_signs(integers: NDArray[np.int32]) -> Naturals:
    """0, −1, 1, −2, … become 0, 1, 2, 3, …"""
    folded: Naturals = ((integers << 1) ^ (integers >> 31)).view(np.uint32)
    return folded


def unfold_signs(numbers: Naturals) -> NDArray[np.int32]:
    return (numbers >> 1).view(np.int32) ^ -(numbers & 1).view(np.int32)


def _packed(numbers: Naturals, raw_bits: int) -> bytes:
    rows = [np.packbits((numbers >> bit).astype(np.uint8) & 1) for bit in reversed(range(raw_bits))]
    high = numbers >> raw_bits
    halves = np.zeros(len(numbers) + len(numbers) % 2, np.uint8)
    halves[: len(numbers)] = np.minimum(high, _ESCAPE)
    # Byte by byte, so that the upper bytes make runs of zeros.
    escapes = high[high >= _ESCAPE].astype("<u4").view(np.uint8).reshape(-1, 4).T
    symbols = (halves[::2] << 4 | halves[1::2]).tobytes() + escapes.tobytes()
    coded = min((_deflated(symbols, strategy) for strategy in (zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE)), key=len)
    return b"".join([bytes([raw_bits]), *(row.tobytes() for row in rows), coded])


def _deflated(symbols: bytes, strategy: int) -> bytes:
    deflater = zlib.compressobj(wbits=_NO_HEADER, strategy=strategy)
    return deflater.compress(symbols) + deflater.flush()
