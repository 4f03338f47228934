"""The codecs' interface, and the two that send every value as a float."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wire.errors import ProtocolError

VALUE_BYTES = 4  # what the cost formula charges for a value, under any codec
NUMBER_BYTES = 8

Floats = NDArray[np.float32]
Bools = NDArray[np.bool_]
Sizes = NDArray[np.intp]  # how many of a vector's values belong to each tensor


class Held(NamedTuple):
    """An older model of the same network that the receiver has, over all positions."""

    weights: Floats
    keep: Bools


class Codec:
    """float32, which loses nothing. The other codecs override what they do otherwise.

    A model is first `rounded`, and then travels exactly, so that both sides know it by one digest.
    A device's result is rounded as it is encoded.
    """

    exact = True
    uses_held = False  # whether an older model makes a newer one cheaper
    value_bytes: int | None = VALUE_BYTES  # None: it depends on the values
    _dtype = "<f4"

    def rounded(self, weights: Floats, sizes: Sizes, pace: Floats) -> Floats:
        """`pace` is how far each tensor moved last, as a root mean square."""
        with np.errstate(over="ignore"):
            return weights.astype(self._dtype).astype(np.float32)

    def encode_weights(self, rounded: Floats, sizes: Sizes, held: Floats | None) -> bytes:
        """`held` are the receiver's older values at the same positions."""
        return self.encode_result(rounded, sizes)

    def encode_result(self, values: Floats, sizes: Sizes) -> bytes:
        return values.astype(self._dtype, copy=False).tobytes()

    def decode(self, data: bytes, sizes: Sizes, held: Floats | None = None) -> Floats:
        return _finite(data, self._dtype, int(sizes.sum())).astype(np.float32)

    def most_bytes(self, sizes: Sizes) -> int:
        return int(sizes.sum()) * VALUE_BYTES

    def encode_mask(self, keep: Bools, held: Held | None) -> bytes:
        return b"" if keep.all() else np.packbits(keep).tobytes()

    def decode_mask(self, data: bytes, size: int, held: Held | None) -> Bools:
        if not data:
            return np.ones(size, np.bool_)
        if len(data) != (size + 7) // 8:
            raise ProtocolError(f"a mask of {len(data):,} bytes does not fit {size:,} weights")
        return np.unpackbits(np.frombuffer(data, np.uint8), count=size).view(np.bool_)


class Float16(Codec):
    exact = False
    value_bytes = 2
    _dtype = "<f2"


def encode_numbers(numbers: Sequence[float] | NDArray[np.float64]) -> bytes:
    """Losses and moments travel as float64: they are few, and a choice may rest on their last digits."""
    return np.asarray(numbers, "<f8").tobytes()


def decode_numbers(data: bytes, count: int) -> NDArray[np.float64]:
    return _finite(data, "<f8", count).astype(np.float64)


def _finite(data: bytes, dtype: str, count: int) -> NDArray[np.floating]:
    if len(data) != count * np.dtype(dtype).itemsize:
        raise ProtocolError(f"expected {count:,} values, got {len(data):,} bytes")
    return require_finite(np.frombuffer(data, dtype))


def require_finite(values: NDArray[np.floating]) -> NDArray[np.floating]:
    if not np.isfinite(values).all():
        raise ProtocolError("the values are not all finite")
    return values
