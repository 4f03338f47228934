"""Differentiable steps that move, multiply and reduce tensors."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from export.lowering.tape import Tape, Value, broadcast
from learn.graph_format import Indices
from learn.graph_proto import FLOAT32

# Up to this many candidates, comparing them in pairs beats the runtime's ArgMax.
_PAIRWISE_MAXIMUM = 4


def constant(tape: Tape, numbers: ArrayLike) -> Value:
    array = np.asarray(numbers, "<f4")
    if array.ndim == 0:
        return tape.scalar(array.item())
    return Value(tape, (array.size,), array.tobytes()).reshape(*array.shape)


def indices(tape: Tape, shape: tuple[int, ...], steps: tuple[int, ...]) -> Value:
    return Value(tape, shape, Indices(shape, steps))


def indicator(comparison: str, x: Value, other: Value | float) -> Value:
    """1 where the comparison holds and 0 elsewhere. Multiplying by this is far faster than `Where`."""
    second = other if isinstance(other, Value) else x.tape.scalar(other)
    return x.emit(comparison, second, shape=broadcast(x.shape, second.shape)).emit("Cast", to=FLOAT32)


def identity_matrix(tape: Tape, size: int) -> Value:
    return indicator("Equal", indices(tape, (size, 1), (1, 0)), indices(tape, (size,), (1,)))


def transpose(x: Value, *axes: int) -> Value:
    shape = tuple(x.shape[axis] for axis in axes)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return x.reshape(*shape)
    back = [axes.index(axis) for axis in range(len(axes))]
    return x.emit("Transpose", shape=shape, perm=axes).derived_from(x, lambda g: transpose(g, *back))


def concat(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    sizes = [part.shape[axis] for part in parts]
    result = parts[0].emit("Concat", *parts[1:], shape=parts[0].resized(axis, sum(sizes)), axis=axis)
    result.tape.record(parts, [result], lambda gradient: split(gradient, sizes, axis))
    return result


def split(x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    if len(sizes) == 1:
        return [x]
    parts = x.tape.emit("Split", [x, tuple(sizes)], [x.resized(axis, size) for size in sizes], {"axis": axis})
    x.tape.record([x], parts, lambda *gradients: [concat(gradients, axis)])
    return parts


def pad(x: Value, axis: int, before: int, after: int, fill: float = 0.0) -> Value:
    """A negative amount cuts elements off."""
    if before < 0 or after < 0:
        start, stop = max(-before, 0), x.shape[axis] + max(before, 0) + after
        grown = pad(x, axis, max(before, 0), max(after, 0), fill)
        result = grown.emit("Slice", (start,), (stop,), (axis,), shape=x.resized(axis, stop - start))
        return result.derived_from(grown, lambda g: pad(g, axis, start, grown.shape[axis] - stop))
    if before == after == 0:
        return x
    shape = x.resized(axis, before + x.shape[axis] + after)
    result = x.emit("Pad", (before, after), fill, (axis,), shape=shape)
    return result.derived_from(x, lambda gradient: pad(gradient, axis, -before, -after))


def spread(x: Value, axis: int, step: int) -> Value:
    """Puts `step - 1` zeros between neighbours."""
    if step == 1:
        return x
    size = x.shape[axis]
    columns = x.reshape(*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])
    spaced = pad(columns, axis + 1, 0, step - 1).reshape(*x.resized(axis, size * step))
    return pad(spaced, axis, 0, 1 - step)


def take(x: Value, axis: int, kept: range) -> Value:
    before, after = kept[0], x.shape[axis] - 1 - kept[-1]
    if kept.step == 1:
        return pad(x, axis, -before, -after)
    result = x.emit(
        "Slice", (before,), (kept[-1] + 1,), (axis,), (kept.step,), shape=x.resized(axis, len(kept))
    )
    return result.derived_from(x, lambda g: pad(spread(g, axis, kept.step), axis, before, after))


def gemm(a: Value, b: Value, *bias: Value, flip_a: bool = False, flip_b: bool = False) -> Value:
    """The product of two matrices, either of which may be read transposed, plus perhaps a bias."""
    flips = {name: 1 for name, flip in (("transA", flip_a), ("transB", flip_b)) if flip}
    shape = (a.shape[1 if flip_a else 0], b.shape[0 if flip_b else 1])
    (result,) = a.tape.emit("Gemm", [a, b, *bias], [shape], dict(flips))

    def gradients(g: Value) -> list[Value]:
        return [
            gemm(b, g, flip_a=flip_b, flip_b=True) if flip_a else gemm(g, b, flip_b=not flip_b),
            gemm(g, a, flip_a=True, flip_b=flip_a) if flip_b else gemm(a, g, flip_a=not flip_a),
            *(total(g, (0,)).reshape(*each.shape) for each in bias),
        ]

    a.tape.record([a, b, *bias], [result], gradients)
    return result


def stacked_product(a: Value, b: Value) -> Value:
    """The matrix product of each pair from two stacks of matrices."""
    result = a.emit("MatMul", b, shape=a.resized(2, b.shape[2]))

    def gradients(g: Value) -> list[Value]:
        return [stacked_product(g, transpose(b, 0, 2, 1)), stacked_product(transpose(a, 0, 2, 1), g)]

    a.tape.record([a, b], [result], gradients)
    return result


def as_matrix(x: Value) -> Value:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _reduced(operator: str, x: Value, axes: tuple[int, ...]) -> Value:
    return x.emit(
        operator, axes, shape=tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    )


def total(x: Value, axes: tuple[int, ...]) -> Value:
    """Like every reduction here, it leaves each of the axes with size 1."""
    sizes = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    return _reduced("ReduceSum", x, axes).derived_from(x, lambda g: g.emit("Expand", sizes, shape=x.shape))


def repeat(x: Value, axis: int, times: int) -> Value:
    """Along an axis of size 1."""
    if times == 1:
        return x
    sizes = tuple(times if at == axis else 1 for at in range(len(x.shape)))
    return x.emit("Expand", sizes, shape=x.resized(axis, times)).derived_from(x, lambda g: total(g, (axis,)))


def count(x: Value, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def mean(x: Value, axes: tuple[int, ...]) -> Value:
    return total(x, axes) / count(x, axes)


def shared_maximum(x: Value, axes: tuple[int, ...]) -> Value:
    """Equal maxima share the gradient, as in torch.amax."""
    result = _reduced("ReduceMax", x, axes)
    winners = indicator("Equal", x, result)
    return result.derived_from(x, lambda gradient: winners * (gradient / total(winners, axes)))


def first_maximum(x: Value, axis: int) -> Value:
    """The first of equal maxima gets all the gradient, as in torch's pooling."""
    size = x.shape[axis]
    if size <= _PAIRWISE_MAXIMUM:
        best, *others = split(x, [1] * size, axis)
        for other in others:
            best = _larger(best, other)
        return best
    result = _reduced("ReduceMax", x, (axis,))
    trailing = len(x.shape) - axis - 1
    positions = indices(x.tape, (size, *[1] * trailing), (1, *[0] * trailing))
    winners = indicator("Equal", x.emit("ArgMax", shape=result.shape, axis=axis), positions)
    return result.derived_from(x, lambda gradient: winners * gradient)


def _larger(first: Value, second: Value) -> Value:
    result = first.emit("Max", second)

    def gradients(gradient: Value) -> list[Value]:
        to_first = gradient * indicator("GreaterOrEqual", first, second)
        return [to_first, gradient - to_first]

    first.tape.record([first, second], [result], gradients)
    return result
