"""On a GPU, launching a step's hundreds of small kernels takes longer than running them."""

import gc
from collections.abc import Callable
from weakref import WeakSet

import torch
from torch import Tensor

Function = Callable[..., tuple[Tensor, ...]]

# They share one pool of memory, which lasts while any of them does. With a pool each, cuBLAS's workspace
# would lie in the first one's, and be freed with it while the others still write to it.
_RECORDED: WeakSet[torch.cuda.CUDAGraph] = WeakSet()


class Replayed:
    """Records a pure function as a CUDA graph at its first call. Shapes must stay the same.

    The inputs may be anywhere. The results are valid until the next call of any Replayed.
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
            graph, other = torch.cuda.CUDAGraph(), next(iter(_RECORDED), None)
            with torch.cuda.graph(graph, pool=other.pool() if other else None):
                self._results = self._function(*self._inputs)
            self._graph = graph
            _RECORDED.add(graph)
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded.copy_(given)
        self._graph.replay()
        return self._results
