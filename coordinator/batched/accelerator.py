"""An accelerator whose learners share lanes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as torch_by_numpys_names
from numpy.typing import NDArray

from coordinator.accelerator import MOST_LANES, Accelerator, Defer, Item, Queues, Result
from coordinator.batched.calls import Pass, Passes, Training, Trainings
from coordinator.batched.lanes import Lanes
from coordinator.batched.lockstep import Lockstep, queues_in
from coordinator.errors import RunError
from learn.descent import check_finite
from learn.graph import Graph
from learn.layout import Array, Floats, Labels
from learn.learner import Learner, Piece
from learn.mask import Mask
from learn.regimen import Regimen

_LEAST_LANES_FOR_PASSES = 16  # even a lone device has many pieces
_LEAST_BATCH, _LEAST_PIECE = 16, 32
_PIECES_AT_A_TIME = 64  # bounds the results that are held
_LANES_KEPT = 16  # a round may need a set for each cluster's graph, and for each power of two in a batch


class TorchAccelerator(Accelerator):
    """`devices` is how many usually train at once. It sets the number of lanes, and so the rounding."""

    xp = torch_by_numpys_names

    def __init__(self, device: str, devices: int) -> None:
        self.device, self.lockstep = torch.device(device), Lockstep()
        self.name = torch.cuda.get_device_name(self.device) if device == "cuda" else "torch-cpu"
        self.training_lanes = min(devices, MOST_LANES)
        self._lanes = lru_cache(maxsize=_LANES_KEPT)(partial(Lanes, device=self.device))

    def learner(self, graph: Graph, windows: Floats, labels: Labels, mask: Mask, penalty: float) -> Learner:
        return _LaneLearner(self, graph, windows, labels, mask, penalty)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        results: dict[int, Result] = {}

        def run(position: int, item: Item) -> None:
            results[position] = function(item)

        for position, item in enumerate(items):
            self.lockstep.start(partial(run, position, item), owner=object())
        self.lockstep.finish()
        return [results[position] for position in range(len(results))]

    def queues(self, defer: Defer) -> Queues:
        return queues_in(self.lockstep, defer)

    def put(self, array: NDArray[Any]) -> Array:
        return torch.tensor(array, device=self.device)

    def get(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.cpu())

    def lanes(self, graph: Graph, most: int, batch: int) -> Lanes:
        """Batches are padded to a power of two, so that devices of unlike sizes share them."""
        with self.device:
            return self._lanes(graph, most, 1 << (batch - 1).bit_length())

    def ask(self, call: Passes | Trainings, items: Sequence[Any]) -> list[Any]:
        return self.lockstep.ask(_OnDevice(call), call.lanes.width, items)


@dataclass(frozen=True)
class _OnDevice:
    call: Passes | Trainings

    def __call__(self, items: Any) -> list[Any]:
        try:
            with self.call.lanes.device:
                return self.call(items)
        except torch.OutOfMemoryError:
            raise RunError("the GPU is out of memory: use fewer --workers or --jobs") from None


class _LaneLearner(Learner):
    def __init__(self, accelerator: TorchAccelerator, graph: Graph, *records: Any) -> None:
        super().__init__(*records)
        self._accelerator, self._graph = accelerator, graph

    def _descend(
        self, start: Floats, random: np.random.Generator, regimen: Regimen, correction: Floats | None
    ) -> tuple[Floats, float]:
        batch = max(min(regimen.batch, self.records), _LEAST_BATCH)
        lanes = self._accelerator.lanes(self._graph, self._accelerator.training_lanes, batch)
        call = Trainings(lanes, regimen.optimiser, self.penalty, regimen.proximal, correction is not None)
        ((weights, loss),) = self._accelerator.ask(call, [Training(self, start, random, regimen, correction)])
        check_finite(weights, loss)
        return weights.copy(), loss  # a view would keep all lanes' weights alive

    def _gradients(self, weights: Floats, pieces: Sequence[Piece]) -> Iterator[Floats]:
        return self._passes(weights, pieces, gradients=True)

    def _logits(self, weights: Floats, pieces: Sequence[Piece]) -> Iterator[Floats]:
        return self._passes(weights, pieces, gradients=False)

    def _passes(self, weights: Floats, pieces: Sequence[Piece], gradients: bool) -> Iterator[Floats]:
        most = max(self._accelerator.training_lanes, _LEAST_LANES_FOR_PASSES)
        lanes = self._accelerator.lanes(self._graph, most, max(len(self.labels[pieces[0]]), _LEAST_PIECE))
        for first in range(0, len(pieces), _PIECES_AT_A_TIME):
            passes = [Pass(self, piece, weights) for piece in pieces[first : first + _PIECES_AT_A_TIME]]
            yield from self._accelerator.ask(Passes(lanes, gradients), passes)
