"""Patches and pooling on [batch, time, channel], where a patch is a few long copies."""

import math

from export.lowering.primitives import concat, first_maximum, indices, mean, pad, split, spread
from export.lowering.tape import Value
from export.network import Pool, Sliding

_FEW_CHANNELS = 4  # of so few, gathering costs more than moving
_SHORT_KERNEL = 8  # each tap takes nodes of its own, and may add a patch that is thrown away


def patches(x: Value, sliding: Sliding, fill: float = 0.0) -> Value:
    """What the kernel sees at each position, as [batch, position, tap, channel]."""
    batch, length, channels = x.shape
    positions = sliding.positions(length)
    before = sliding.padding[0]
    covered = (positions - 1) * sliding.stride + sliding.span
    padded = pad(x, 1, before, covered - before - length, fill)
    shape = (batch, positions, sliding.size, channels)
    if sliding.dilation == 1 and sliding.stride == sliding.size:
        return padded.reshape(*shape)
    if (
        sliding.stride == sliding.dilation == 1
        and channels <= _FEW_CHANNELS
        and sliding.size <= _SHORT_KERNEL
    ):
        return _by_phase(padded, sliding.size, positions)
    table = indices(x.tape, (positions, sliding.size), (sliding.stride, sliding.dilation))
    result = padded.emit("Gather", table, shape=shape, axis=1)
    return result.derived_from(padded, lambda gradient: _overlap_add(gradient, sliding, covered))


def _by_phase(x: Value, size: int, positions: int) -> Value:
    """Every `size`th patch lies end to end in the signal, so these are copied whole and not tap by tap."""
    batch, length, channels = x.shape
    rows = -(-positions // size)
    phases = [
        pad(x, 1, -first, first + rows * size - length).reshape(batch, rows, size * channels)
        for first in range(size)
    ]
    return pad(concat(phases, 2).reshape(batch, rows * size, size, channels), 1, 0, positions - rows * size)


def _overlap_add(gradient: Value, sliding: Sliding, length: int) -> Value:
    """Sums patches back onto the time axis. Cut into pieces of one stride, they no longer overlap."""
    batch, positions, _, channels = gradient.shape
    pieces = -(-sliding.span // sliding.stride)
    taps = pad(spread(gradient, 2, sliding.dilation), 2, 0, pieces * sliding.stride - sliding.span)
    first, *others = (
        pad(piece, 1, delay, pieces - 1 - delay)
        for delay, piece in enumerate(split(taps, [sliding.stride] * pieces, 2))
    )
    summed = sum(others, first).reshape(batch, (positions + pieces - 1) * sliding.stride, channels)
    return pad(summed, 1, 0, length - summed.shape[1])


def pool(x: Value, operation: Pool) -> Value:
    if operation.kind == "max":
        pooled = first_maximum(patches(x, operation.sliding, -math.inf), 2)
    else:
        pooled = mean(patches(x, operation.sliding), (2,))
    return pooled.reshape(*x.resized(1, pooled.shape[1]))
