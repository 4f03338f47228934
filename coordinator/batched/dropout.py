"""The dropout masks that each device would draw from its own generator, worked out for all lanes at once.

Drawing them on the host would take longer than the training. But numpy's PCG64 (O'Neill, 2014) is a linear
generator: with `stride` its first step, its state after n draws is state + stride·(1 + a + ... + aⁿ⁻¹). So
the host only skips ahead, and one matrix product gives every state on the way.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from learn.graph_dropout import draws_for, threshold
from learn.graph_format import Dropout

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_MODULUS = 2**128
_DIGITS = 8  # of 16 bits in a state: their products with 32 bits add up exactly in float64


class DropoutMasks:
    def __init__(self, dropouts: Sequence[Dropout], batch: int) -> None:
        self._dropouts, self._batch = dropouts, batch

    @cached_property
    def _strides(self) -> list[int]:
        """How many strides so many draws make."""
        most = max(draws_for(dropout, self._batch) for dropout in self._dropouts)
        return list(accumulate(range(most), lambda n, _: (n * _MULTIPLIER + 1) % _MODULUS, initial=0))

    @cached_property
    def _table(self) -> Tensor:
        return torch.tensor(_product_table(_digits(self._strides[1:])), dtype=torch.float64)

    def keys(self, draws: Sequence[tuple[np.random.Generator, int] | None]) -> NDArray[np.float64]:
        """[lane, layer, digit], from each lane's generator and batch size. The generators skip the masks."""
        if not self._dropouts:
            return np.empty((len(draws), 0))
        idle = [0, 0] * len(self._dropouts)
        numbers = [number for lane in draws for number in (self._skip(*lane) if lane else idle)]
        return _digits(numbers).reshape(len(draws), -1, 2 * _DIGITS).astype(np.float64)

    def masks(self, keys: Tensor) -> list[Tensor]:
        """For each layer, what `draw_mask` gives for a whole batch, with the lanes in front."""
        return [self._mask(dropout, keys[:, layer]) for layer, dropout in enumerate(self._dropouts)]

    def _skip(self, generator: np.random.Generator, batch: int) -> list[int]:
        whole: Any = generator.bit_generator.state
        own, numbers = whole["state"], list[int]()
        for dropout in self._dropouts:
            stride = ((_MULTIPLIER - 1) * own["state"] + own["inc"]) % _MODULUS
            numbers += stride, own["state"]
            own["state"] = (own["state"] + stride * self._strides[draws_for(dropout, batch)]) % _MODULUS
        generator.bit_generator.state = whole
        return numbers

    def _mask(self, dropout: Dropout, key: Tensor) -> Tensor:
        shape = torch.Size((self._batch * dropout.shape[0], *dropout.shape[1:]))
        if not (count := draws_for(dropout, self._batch)):
            return torch.zeros((len(key), *shape))
        first, second, third, fourth = (key @ self._table[:, :, :count]).long()
        low = first + (second << 32)
        high = third + (fourth << 32) + ((second + (first >> 32)) >> 32)
        folded, turn = high ^ low, (high >> 58) & 63
        wrapped = 63 - turn  # and one more, since a shift by 64 is undefined
        draws = (folded >> turn) & ~(-2 << wrapped) | (folded << wrapped << 1)
        units = draws.view(torch.int16)[:, : shape.numel()].int() & 0xFFFF
        kept: Tensor = units >= threshold(dropout)
        return kept.reshape(-1, *shape).float() * (1 / (1 - dropout.rate))


def _digits(numbers: Sequence[int]) -> NDArray[np.uint16]:
    packed = b"".join(number.to_bytes(2 * _DIGITS, "little") for number in numbers)
    return np.frombuffer(packed, "<u2").reshape(-1, _DIGITS)


def _product_table(factors: NDArray[np.uint16]) -> NDArray[np.int64]:
    """[quarter, digit, draw]: a key times it is stride·factor + state, in 32-bit parts before carries."""
    table = np.zeros((_DIGITS, 2 * _DIGITS, len(factors)), np.uint16)
    for digit in range(_DIGITS):
        table[digit:, digit] = factors.T[: _DIGITS - digit]
        table[digit, _DIGITS + digit] = 1
    return table[0::2] + (table[1::2].astype(np.int64) << 16)
