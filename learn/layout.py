"""Where each parameter tensor lies in a model's flat weight vector."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
Bools = NDArray[np.bool_]
# Arithmetic that also runs on a GPU takes `xp`: numpy, or torch under numpy's names.
Namespace = Any
Array = Any


class Tensor(msgspec.Struct, frozen=True, array_like=True):
    """One parameter, with torch's name, shape and element order. Only kernels are pruned."""

    name: str
    shape: tuple[int, ...]
    kernel: bool
    frozen: bool = False  # no optimiser step or penalty may move it

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layout(msgspec.Struct, frozen=True, array_like=True):
    """The parameters in the order of `Module.named_parameters()`."""

    tensors: tuple[Tensor, ...]

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def kernel_size(self) -> int:
        return sum(tensor.size for tensor in self.tensors if tensor.kernel)

    def spans(self) -> Iterator[tuple[Tensor, slice]]:
        start = 0
        for tensor in self.tensors:
            yield tensor, slice(start, start + tensor.size)
            start += tensor.size

    def kernels(self) -> list[tuple[Tensor, slice]]:
        return [(tensor, span) for tensor, span in self.spans() if tensor.kernel]
