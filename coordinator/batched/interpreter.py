"""Runs a training graph's nodes in torch, so that a GPU takes the very gradient rules that a board does."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from learn.graph_format import Constant, Node, Program
from learn.graph_proto import as_array

Sizes = tuple[int, ...]


def _gemm(a: Tensor, b: Tensor, *bias: Tensor, transA: int = 0, transB: int = 0) -> Tensor:
    product = (a.T if transA else a) @ (b.T if transB else b)
    return product + bias[0] if bias else product


def _slice(x: Tensor, starts: Sizes, stops: Sizes, axes: Sizes, steps: Sizes = (1,)) -> Tensor:
    (start,), (stop,), (axis,), (step,) = starts, stops, axes, steps
    if step < 0:  # torch slices only forwards
        x, start, stop, step = x.flip(axis), -1 - start, -1 - stop, -step
    return _along(x, axis, slice(start, stop, step))


def _along(x: Tensor, axis: int, index: slice | Tensor) -> Tensor:
    return x[(*[slice(None)] * axis, index)]


def _pad(x: Tensor, padding: Sizes, fill: float, axes: Sizes) -> Tensor:
    return F.pad(x, (0, 0) * (x.dim() - 1 - axes[0]) + padding, value=fill)


def _cast(x: Tensor | Sizes, to: int) -> Tensor:
    """Always to float32."""
    return x.float() if isinstance(x, Tensor) else torch.full((1,), float(*x))


# All their operands are tensors.
_COMPUTING: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in ("Add", "Sub", "Mul", "Div", "MatMul", "Max")},
    **{name: getattr(torch, name.lower()) for name in ("Abs", "Erf", "Exp", "Log", "Sign", "Sqrt")},
    **{name: getattr(torch, name.lower()) for name in ("Relu", "Sigmoid", "Tanh", "Greater", "Less")},
    "Equal": torch.eq,
    "GreaterOrEqual": torch.ge,
    "Softplus": F.softplus,
    "ArgMax": lambda x, axis: x.argmax(axis, keepdim=True),
    "Cast": _cast,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Gather": lambda x, index, axis=0: _along(x, axis, index),
    "Gemm": _gemm,
    "LogSoftmax": lambda x, axis: x.log_softmax(axis),
    "Shape": lambda x, end=None: tuple(x.shape[:end]),
    "Transpose": lambda x, perm: x.permute(perm),
}
# Their operands after the first are plain numbers, so that no shape depends on what the GPU holds.
_ARRANGING: dict[str, Callable[..., Any]] = {
    "Clip": torch.clamp,
    "Expand": lambda x, sizes: x.expand(torch.broadcast_shapes(x.shape, sizes)),  # type: ignore[no-untyped-call]
    "Pad": _pad,
    "Pow": torch.pow,
    "ReduceMax": lambda x, axes: x.amax(axes, keepdim=True),
    "ReduceSum": lambda x, axes: x.sum(axes, keepdim=True),
    "Reshape": torch.reshape,
    "Slice": _slice,
    "Split": lambda x, sizes, axis: x.split(sizes, axis),
}
OPERATORS = _COMPUTING | _ARRANGING


def interpreter(program: Program, outputs: Sequence[int]) -> Callable[..., tuple[Tensor, ...]]:
    """A function from the program's inputs to these values. Constants go to torch's default device."""

    def resolve(node: Node, position: int, constant: Constant) -> Any:
        is_number = position and node.operator in _ARRANGING
        return constant if is_number else torch.tensor(as_array(constant))

    steps, needed = [], set(outputs)
    first = program.inputs + sum(node.outputs for node in program.nodes)
    for node in reversed(program.nodes):
        first -= node.outputs
        if not needed.isdisjoint(range(first, first + node.outputs)):
            operands = [
                first - operand if isinstance(operand, int) else resolve(node, position, operand)
                for position, operand in enumerate(node.operands)
            ]
            last_read = {operand for operand in operands if isinstance(operand, int)} - needed
            needed |= last_read
            steps.append((node, first, operands, last_read))
    steps.reverse()

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        values = dict(enumerate(inputs))
        for node, first, operands, last_read in steps:
            arguments = [values[operand] if isinstance(operand, int) else operand for operand in operands]
            result = OPERATORS[node.operator](*arguments, **node.attributes)
            values.update(enumerate(result if node.operator == "Split" else [result], first))
            for number in last_read:
                del values[number]
        return tuple(values[number] for number in outputs)

    return run
