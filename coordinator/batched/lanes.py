"""One network, on a batch in each of a fixed number of lanes.

Idle lanes and short batches are padded. Since shapes never vary, neither do the kernels and their rounding:
a device's result does not depend on which others happen to run beside it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp
from numpy.typing import NDArray
from torch import Tensor

from coordinator.batched.dropout import DropoutMasks
from coordinator.batched.interpreter import interpreter
from coordinator.batched.replayed import Replayed
from export.lowering.training import lower_network
from export.network import is_batched
from export.template import read_network
from learn.augmentation import Changes, Draws, changed
from learn.graph import Graph
from learn.layout import Floats
from learn.learner import Learner, Piece

_MOST_BYTES = 2**31
# Roughly what a lane holds at its peak, in float32 numbers:
_FOR_EACH_ACTIVATION, _FOR_EACH_WEIGHT = 3, 12


class Lanes:
    """Make and use it with `device` as torch's default."""

    def __init__(self, graph: Graph, most_lanes: int, batch: int, device: torch.device) -> None:
        net = read_network(graph)
        activations = batch * sum(-math.prod(layer.shape) for layer in net.layers if is_batched(layer.shape))
        lane_bytes = 4 * (_FOR_EACH_ACTIVATION * activations + _FOR_EACH_WEIGHT * graph.layout.size)
        self.width, self.device = max(min(most_lanes, _MOST_BYTES // lane_bytes), 1), device
        self._windows = np.zeros((self.width, batch, graph.window, graph.channels), np.float32)
        self._labels = np.zeros((self.width, batch), np.int64)
        self._counts = np.zeros(self.width, np.int64)

        program = lower_network(net, weighted=True)
        self._backward = torch.vmap(interpreter(program, (program.loss, program.gradient)))
        self._forward = torch.vmap(interpreter(program, (program.logits,)))
        self._dropouts = graph.program.dropouts
        self._masks = DropoutMasks(self._dropouts, batch)
        self._training = Replayed(self._training_step, device)
        self._augmenting = Replayed(self._augmented_step, device)
        self._gradient = Replayed(self._plain_gradient, device)
        self._logits = Replayed(self._plain_logits, device)

    def stack(self, vectors: Sequence[NDArray[Any]]) -> Tensor:
        """A row for each lane, on the device. Idle lanes get zeros."""
        rows = torch.zeros((self.width, len(vectors[0])))
        rows[: len(vectors)] = torch.from_numpy(np.stack(vectors))
        return rows

    def load(self, batches: Sequence[tuple[Learner, Piece] | None]) -> NDArray[np.int64]:
        """Each lane's batch for the calls below. Returns their sizes."""
        self._counts[:] = 0
        for lane, batch in enumerate(batches):
            if batch:
                learner, piece = batch
                windows = learner.windows[piece]
                count = self._counts[lane] = len(windows)
                self._windows[lane, :count], self._windows[lane, count:] = windows, windows[0]
                self._labels[lane, :count] = learner.labels[piece]
        return self._counts

    def logits(self, weights: Tensor) -> Tensor:
        return self._logits(weights, torch.from_numpy(self._windows))[0]

    def gradient(self, weights: Tensor) -> Tensor:
        """Of each batch's mean loss, with dropout off."""
        return self._gradient(weights, *map(torch.from_numpy, self._loaded()))[1]

    def training_step(
        self, weights: Tensor, generators: Sequence[np.random.Generator], changes: Sequence[Changes | None]
    ) -> tuple[Tensor, ...]:
        """Each batch's mean loss, as a column, and its gradient. Dropout draws from the generators."""
        counts = enumerate(self._counts.tolist())
        keys = self._masks.keys([(generators[lane], count) if count else None for lane, count in counts])
        inputs = [*self._loaded(), keys, *self._spread(changes)]
        return (self._augmenting if any(changes) else self._training)(weights, *map(torch.from_numpy, inputs))

    def _loaded(self) -> tuple[Floats, NDArray[np.int64], Floats]:
        """The windows, their labels, and each one's part in its batch's mean."""
        batch, counts = self._labels.shape[1], self._counts[:, None]
        parts = (np.arange(batch) < counts) * batch / np.maximum(counts, 1)
        return self._windows, self._labels, parts.astype(np.float32)[..., None]

    def _spread(self, changes: Sequence[Changes | None]) -> list[NDArray[Any]]:
        """Which windows of all lanes change, then their draws, with zeros for the other windows."""
        if not any(changes):
            return []
        chosen = np.zeros(self._labels.shape, np.bool_)
        for lane, own in enumerate(changes):
            if own:
                chosen[lane, : len(own.chosen)] = own.chosen
        spread: list[NDArray[Any]] = [chosen.ravel()]
        for parts in zip(*(own.draws for own in changes if own), strict=True):
            spread.append(np.zeros((chosen.size, *parts[0].shape[1:]), parts[0].dtype))
            spread[-1][spread[0]] = np.concatenate(parts)
        return spread

    def _training_step(
        self, weights: Tensor, windows: Tensor, labels: Tensor, parts: Tensor, keys: Tensor
    ) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = self._backward(
            weights, windows, labels, *self._masks.masks(keys), parts
        )
        return results

    def _augmented_step(
        self, weights: Tensor, windows: Tensor, labels: Tensor, parts: Tensor, keys: Tensor, *changes: Tensor
    ) -> tuple[Tensor, ...]:
        flat, (chosen, *draws) = windows.flatten(0, 1), changes
        flat = torch.where(chosen[:, None, None], changed(flat, Draws(*draws), xp), flat)
        return self._training_step(weights, flat.view_as(windows), labels, parts, keys)

    def _plain_gradient(
        self, weights: Tensor, windows: Tensor, labels: Tensor, parts: Tensor
    ) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = self._backward(weights, windows, labels, *self._no_dropout(), parts)
        return results

    def _plain_logits(self, weights: Tensor, windows: Tensor) -> tuple[Tensor, ...]:
        no_labels = torch.empty((self.width, 0))
        results: tuple[Tensor, ...] = self._forward(weights, windows, no_labels, *self._no_dropout())
        return results

    def _no_dropout(self) -> list[Tensor]:
        return [torch.ones((self.width, *[1] * len(dropout.shape))) for dropout in self._dropouts]
