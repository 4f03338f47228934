"""The delta codec: values as whole multiples of one step for each tensor, entropy-coded.

A model's steps are powers of two, so its weights lie on a grid that both sides compute exactly. It
travels as the difference in grid points from whichever older model the device holds: one difference,
however many rounds the device missed, and smaller than a chain of them.
"""

import numpy as np
from numpy.typing import NDArray

from wire.codec import entropy
from wire.codec.floats import Bools, Codec, Floats, Held, Sizes, require_finite
from wire.errors import ProtocolError

# A step travels as one byte: four to an octave, from 2⁻⁴⁴ up.
_CODES = np.arange(256)
_STEPS = np.ldexp(1 + _CODES % 4 / 4, _CODES // 4 - 44)
_LEAST_EXPONENT, _MOST_EXPONENT = -44, 19
_FINEST_BITS = 11  # of a tensor's largest weight. No grid is finer, however little the tensor moved
_MOST_STEPS = 2**29  # so that the difference of two counts fits 32 bits with its sign
_FRESH, _RELATIVE = b"\0", b"\1"

Codes = NDArray[np.uint8]


class Delta(Codec):
    """A result's step is `up` times its root mean square, and a model's `down` times its pace."""

    exact = False
    uses_held = True
    value_bytes = None

    def __init__(self, up: float, down: float) -> None:
        self._up, self._down = up, down

    def rounded(self, weights: Floats, sizes: Sizes, pace: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            wanted = np.rint(np.log2(self._down * pace.astype(np.float64)))
            finest = np.ceil(np.log2(_by_tensor(np.maximum, np.abs(weights), sizes))) - _FINEST_BITS
        steps = _each_values_step(_power_codes(np.maximum(wanted, finest)), sizes)
        return (_counts(weights, steps) * steps).astype(np.float32)

    def encode_weights(self, rounded: Floats, sizes: Sizes, held: Floats | None) -> bytes:
        codes = _coarsest_grid(rounded, sizes)
        steps = _each_values_step(codes, sizes)
        counts = _counts(rounded, steps)
        forms = [_FRESH + _coded(codes, counts)]
        if held is not None:
            forms.append(_RELATIVE + _coded(codes, counts - _counts(held, steps)))
        return min(forms, key=len)

    def encode_result(self, values: Floats, sizes: Sizes) -> bytes:
        squares = _by_tensor(np.add, np.square(require_finite(values), dtype=np.float64), sizes)
        wanted = self._up * np.sqrt(squares / np.maximum(sizes, 1))
        codes = np.searchsorted((_STEPS[:-1] + _STEPS[1:]) / 2, wanted).astype(np.uint8)
        return _FRESH + _coded(codes, _counts(values, _each_values_step(codes, sizes)))

    def decode(self, data: bytes, sizes: Sizes, held: Floats | None = None) -> Floats:
        form, codes, coded = data[:1], data[1 : 1 + len(sizes)], data[1 + len(sizes) :]
        counts = entropy.unfold_signs(entropy.unpack(coded, int(sizes.sum())))
        steps = _each_values_step(np.frombuffer(codes, np.uint8), sizes)
        if _is_relative(form, held is not None) and held is not None:
            counts += _counts(held, steps)
        steps *= counts
        return steps.astype(np.float32)

    def most_bytes(self, sizes: Sizes) -> int:
        return 1 + len(sizes) + entropy.most_bytes(int(sizes.sum()))

    def encode_mask(self, keep: Bools, held: Held | None) -> bytes:
        if keep.all():
            return b""
        forms = [_FRESH + _coded_places(keep)]
        if held is not None:
            forms.append(_RELATIVE + _coded_places((keep != held.keep)[_weakest_first(held)]))
        return min(forms, key=len)

    def decode_mask(self, data: bytes, size: int, held: Held | None) -> Bools:
        if not data:
            return np.ones(size, np.bool_)
        count = int.from_bytes(data[1:5], "little")
        places = np.cumsum(entropy.unpack(data[5:], min(count, size)).astype(np.int64) + 1) - 1
        if count > size or (count and places[-1] >= size):
            raise ProtocolError(f"a mask does not fit {size:,} weights")
        keep = np.zeros(size, np.bool_)
        if _is_relative(data[:1], held is not None) and held is not None:
            keep[_weakest_first(held)[places]] = True
            return keep ^ held.keep
        keep[places] = True
        return keep


def _is_relative(form: bytes, has_held: bool) -> bool:
    if form != _FRESH and not (form == _RELATIVE and has_held):
        raise ProtocolError("the values are relative to a model that is not here")
    return form == _RELATIVE


def _coded(codes: Codes, counts: NDArray[np.int32]) -> bytes:
    return codes.tobytes() + entropy.pack(entropy.fold_signs(counts))


def _coded_places(chosen: Bools) -> bytes:
    gaps = np.diff(np.flatnonzero(chosen), prepend=-1) - 1
    return len(gaps).to_bytes(4, "little") + entropy.pack(gaps.astype(np.uint32))


def _weakest_first(held: Held) -> NDArray[np.intp]:
    """Pruning takes mostly small weights, so in this order its changes lie close together."""
    sizes = np.where(held.keep, np.abs(held.weights), np.inf).astype(np.float32, copy=False)
    # Positive floats order as their bits do. With the position below them, a quick sort is a stable one.
    keys = sizes.view(np.int32).astype(np.int64) << 32 | np.arange(len(sizes))
    keys.sort()
    return keys & 0xFFFFFFFF


def _counts(values: Floats, steps: NDArray[np.float64]) -> NDArray[np.int32]:
    exact = values / steps
    counts: NDArray[np.int32] = (
        np.rint(exact, out=exact).clip(-_MOST_STEPS, _MOST_STEPS, exact).astype(np.int32)
    )
    return counts


def _each_values_step(codes: Codes, sizes: Sizes) -> NDArray[np.float64]:
    return _STEPS[codes].repeat(sizes)


def _power_codes(exponents: NDArray[np.floating]) -> Codes:
    octaves = np.clip(exponents, _LEAST_EXPONENT, _MOST_EXPONENT) - _LEAST_EXPONENT
    return np.array(4 * octaves, np.uint8)


def _coarsest_grid(rounded: Floats, sizes: Sizes) -> Codes:
    """For each tensor, the largest power of two that divides all of its values."""
    fractions, exponents = np.frexp(rounded)
    digits = np.ldexp(fractions, 24).astype(np.int32)
    with np.errstate(divide="ignore"):
        lowest_bits = np.where(digits, np.log2(digits & -digits) + (exponents - 24), np.inf)
    return _power_codes(_by_tensor(np.minimum, lowest_bits, sizes))


def _by_tensor(reduction: np.ufunc, values: NDArray[np.floating], sizes: Sizes) -> NDArray[np.float64]:
    """A tensor with no values gets 0."""
    results = np.zeros(len(sizes))
    results[sizes > 0] = reduction.reduceat(values, (np.cumsum(sizes) - sizes)[sizes > 0])
    return results
