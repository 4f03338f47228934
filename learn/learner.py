"""Training, losses and gradients on one set of windows, wherever the network runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from learn.graph import Graph
from learn.layout import Floats, Labels
from learn.levels import penalties
from learn.mask import Mask
from learn.regimen import Regimen

Piece = slice | Labels  # of the records

# Passes over all records go in pieces, which bounds the activations' memory.
_WINDOWS_PER_PIECE = 32
_FEATURE_RECORDS_PER_PIECE = 1024


class Learner(ABC):
    """`gradient_evaluations` counts one for each record in each gradient taken."""

    def __init__(self, windows: Floats, labels: Labels, mask: Mask, penalty: float) -> None:
        self.windows, self.labels, self.mask, self.penalty = windows, labels, mask, penalty
        self.records = len(labels)
        self.gradient_evaluations = 0

    def train(
        self, start: Floats, random: np.random.Generator, regimen: Regimen, correction: Floats | None = None
    ) -> tuple[Floats, float]:
        """The trained weights, and the last epoch's mean cross-entropy. The mask holds at every step."""
        self.gradient_evaluations += regimen.epochs * self.records
        return self._descend(start, random, regimen, correction)

    def probe(self, weights: Floats, random: np.random.Generator, batch: int) -> Floats:
        """The gradient on one random batch, with dropout off and the mask ignored."""
        chosen = random.permutation(self.records)[:batch]
        self.gradient_evaluations += len(chosen)
        return next(self._gradients(weights, [chosen])).copy()

    def loss(self, weights: Floats) -> float:
        """Mean cross-entropy over all records, with dropout off, plus the penalty."""
        scores = self._all_logits(weights).astype(np.float64)
        scores -= scores.max(axis=1, keepdims=True)
        losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), self.labels]
        return float(losses.mean() + self.penalty / 2 * np.square(weights, dtype=np.float64).sum())

    def gradient(self, weights: Floats) -> Floats:
        """Of `loss`, under the mask."""
        total, pieces = weights * self.penalty, self._pieces()
        for piece, gradient in zip(pieces, self._gradients(weights, pieces), strict=True):
            gradient *= len(self.labels[piece]) / self.records
            total += gradient
        self.gradient_evaluations += self.records
        return self.mask.apply(total)

    def confusion(self, weights: Floats, classes: int, levels: Floats | None = None) -> Labels:
        """Counts by [true class, predicted class]."""
        scores = self._all_logits(weights) - (0 if levels is None else penalties(self.windows, levels))
        cells = self.labels * classes + scores.argmax(axis=1)
        return np.bincount(cells, minlength=classes**2).reshape(classes, classes)

    @abstractmethod
    def _descend(
        self, start: Floats, random: np.random.Generator, regimen: Regimen, correction: Floats | None
    ) -> tuple[Floats, float]: ...

    @abstractmethod
    def _gradients(self, weights: Floats, pieces: Sequence[Piece]) -> Iterator[Floats]:
        """Of each piece's mean cross-entropy. Each is valid until the next, and may be overwritten."""

    @abstractmethod
    def _logits(self, weights: Floats, pieces: Sequence[Piece]) -> Iterator[Floats]: ...

    def _all_logits(self, weights: Floats) -> Floats:
        return np.concatenate([logits.copy() for logits in self._logits(weights, self._pieces())])

    def _pieces(self) -> list[slice]:
        size = _FEATURE_RECORDS_PER_PIECE if self.windows.shape[1] == 1 else _WINDOWS_PER_PIECE
        return [slice(first, first + size) for first in range(0, self.records, size)]


# Takes the graph, then the windows, their labels, what may move, and the penalty.
Learners = Callable[[Graph, Floats, Labels, Mask, float], Learner]
