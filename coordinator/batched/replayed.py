"""On a GPU, launching a step's hundreds of small kernels takes longer than running them."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[..., tuple[Tensor, ...]]


class Replayed:
    """Records a pure function as a CUDA graph at its first call. Shapes must stay the same.

    The inputs may be anywhere. The results are valid until the next call.
    """

    def __init__(self, function: Function, device: torch.device) -> None:
        self._function, self._device = function, device
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self._device.type != "cuda":
            return self._function(*inputs)
        if self._graph is None:
            self._inputs = [one.to(self._device, copy=True) for one in inputs]
            self._function(*self._inputs)  # libraries start up, which cannot be recorded
            gc.collect()  # or an old graph could be freed during the recording, which would break it
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._results = self._function(*self._inputs)
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded.copy_(given)
        self._graph.replay()
        return self._results
