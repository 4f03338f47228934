"""Learns a batch at a time, on an engine. This is the board's path."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from learn.augmentation import augmented
from learn.descent import Descent, check_finite
from learn.engine import Engine
from learn.layout import Floats, Labels
from learn.learner import Learner, Piece
from learn.mask import Mask
from learn.regimen import Regimen


class EngineLearner(Learner):
    def __init__(
        self, engine: Engine, windows: Floats, labels: Labels, mask: Mask, penalty: float = 0
    ) -> None:
        super().__init__(windows, labels, mask, penalty)
        self._engine = engine

    def _descend(
        self, start: Floats, random: np.random.Generator, regimen: Regimen, correction: Floats | None
    ) -> tuple[Floats, float]:
        descent = Descent(start, regimen, self.penalty, self.mask.apply, correction)
        for _, epoch in groupby(regimen.steps(self.windows, self.labels, random), attrgetter("epoch")):
            loss_sum = 0.0
            for chosen, rate, changes, _ in epoch:
                windows, labels = augmented(self.windows.take(chosen, axis=0), changes), self.labels[chosen]
                loss, gradient = self._engine.loss_and_grad(descent.weights, windows, labels, random)
                loss_sum += loss * len(chosen)
                descent.step(gradient, rate)
            check_finite(descent.weights, loss_sum)
        return descent.weights, loss_sum / self.records

    def _gradients(self, weights: Floats, pieces: Sequence[Piece]) -> Iterator[Floats]:
        for piece in pieces:
            yield self._engine.loss_and_grad(weights, self.windows[piece], self.labels[piece], None)[1]

    def _logits(self, weights: Floats, pieces: Sequence[Piece]) -> Iterator[Floats]:
        return (self._engine.logits(weights, self.windows[piece]) for piece in pieces)
