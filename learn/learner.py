"""Training, losses and gradients on one set of windows, against any engine."""

import math
from collections.abc import Iterator

import numpy as np

from learn.augmentation import augmented
from learn.engine import Engine
from learn.errors import LearnError
from learn.layout import Floats, Labels
from learn.levels import penalties
from learn.mask import Mask
from learn.optimisers import OPTIMISERS

# Passes over all records go in pieces, which bounds the activations' memory.
_WINDOWS_PER_PIECE = 32
_FEATURE_RECORDS_PER_PIECE = 1024
# Of the rate. Annealing ends on unchanged windows, for classes that differ by less than the changes do.
_PLAIN_BELOW = 0.4


class Learner:
    """`gradient_evaluations` counts one for each record in each gradient taken."""

    def __init__(
        self, engine: Engine, windows: Floats, labels: Labels, mask: Mask, penalty: float = 0
    ) -> None:
        self._engine, self._windows, self._labels = engine, windows, labels
        self._mask, self._penalty = mask, penalty
        self.records = len(labels)
        self.gradient_evaluations = 0

    def train(
        self,
        start: Floats,
        random: np.random.Generator,
        *,
        epochs: int,
        batch: int,
        optimiser: str,
        rate: float,
        proximal: float = 0,
        anneal: bool = False,
        balance: float = 0,
        augment: float = 0,
        correction: Floats | None = None,
    ) -> tuple[Floats, float]:
        """The trained weights, and the last epoch's mean cross-entropy. The mask holds at every step.

        With `anneal` the rate falls to zero along a cosine. `balance`, from 0 to 1, evens out how often each
        class is drawn. `augment` is the share of windows that are changed at random. `correction` is added
        to every gradient.
        """
        weights, scratch = start.copy(), np.empty_like(start)
        stepper = OPTIMISERS[optimiser](len(weights), rate)
        records = self.records
        if balance:
            # Batches of nearly equal size: a full step on a few leftover windows would undo the balance.
            batch = math.ceil(records / math.ceil(records / batch))
        for epoch in range(epochs):
            order, loss_sum = self._epoch_order(random, balance), 0.0
            for first in range(0, records, batch):
                chosen = order[first : first + batch]
                left = (1 + math.cos(math.pi * (epoch + first / records) / epochs)) / 2 if anneal else 1
                stepper.rate = rate * left
                windows = augmented(
                    self._windows.take(chosen, axis=0), random, augment * (left > _PLAIN_BELOW)
                )
                loss, gradient = self._engine.loss_and_grad(
                    weights, windows, self._labels.take(chosen), random
                )
                loss_sum += loss * len(chosen)
                if self._penalty:
                    gradient += np.multiply(weights, self._penalty, out=scratch)
                if proximal:
                    np.subtract(weights, start, out=scratch)
                    gradient += np.multiply(scratch, proximal, out=scratch)
                if correction is not None:
                    gradient += correction
                stepper.step(weights, self._mask.apply(gradient))
            self.gradient_evaluations += records
            if not (np.isfinite(loss_sum) and np.isfinite(weights).all()):
                raise LearnError("training diverged: the loss is no longer finite; lower the learning rate")
        return weights, loss_sum / records

    def probe(self, weights: Floats, random: np.random.Generator, batch: int) -> Floats:
        """The gradient on one random batch, with dropout off and the mask ignored."""
        chosen = random.permutation(len(self._labels))[:batch]
        self.gradient_evaluations += len(chosen)
        return self._engine.loss_and_grad(weights, self._windows[chosen], self._labels[chosen], None)[
            1
        ].copy()

    def loss(self, weights: Floats) -> float:
        """Mean cross-entropy over all records, with dropout off, plus the penalty."""
        scores = self._logits(weights).astype(np.float64)
        scores -= scores.max(axis=1, keepdims=True)
        losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), self._labels]
        return float(losses.mean() + self._penalty / 2 * np.square(weights, dtype=np.float64).sum())

    def gradient(self, weights: Floats) -> Floats:
        """Of `loss`, under the mask."""
        total = weights * self._penalty
        for piece in self._pieces():
            labels = self._labels[piece]
            _, gradient = self._engine.loss_and_grad(weights, self._windows[piece], labels, None)
            gradient *= len(labels) / len(self._labels)
            total += gradient
        self.gradient_evaluations += len(self._labels)
        return self._mask.apply(total)

    def confusion(self, weights: Floats, classes: int, levels: Floats | None = None) -> Labels:
        """Counts by [true class, predicted class]."""
        scores = self._logits(weights) - (0 if levels is None else penalties(self._windows, levels))
        cells = self._labels * classes + scores.argmax(axis=1)
        return np.bincount(cells, minlength=classes**2).reshape(classes, classes)

    def _epoch_order(self, random: np.random.Generator, balance: float) -> Labels:
        records = len(self._labels)
        if not balance:
            return random.permutation(records)
        odds = np.bincount(self._labels)[self._labels] ** -float(balance)
        return random.choice(records, records, p=odds / odds.sum())

    def _logits(self, weights: Floats) -> Floats:
        return np.concatenate(
            [self._engine.logits(weights, self._windows[piece]).copy() for piece in self._pieces()]
        )

    def _pieces(self) -> Iterator[slice]:
        records, time, _ = self._windows.shape
        size = _FEATURE_RECORDS_PER_PIECE if time == 1 else _WINDOWS_PER_PIECE
        return (slice(first, first + size) for first in range(0, records, size))
