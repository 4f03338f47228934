"""How to train, and the steps that follow from it. All chance but dropout's is drawn here."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from learn.augmentation import Changes, draw_changes
from learn.layout import Floats, Labels

# Of the rate. Annealing ends on unchanged windows, for classes that differ by less than the changes do.
_PLAIN_BELOW = 0.4


class Step(NamedTuple):
    chosen: Labels  # the batch, as positions among the records
    rate: float
    changes: Changes | None
    epoch: int


class Regimen(NamedTuple):
    epochs: int
    batch: int
    optimiser: str
    rate: float
    proximal: float = 0
    anneal: bool = False  # the rate falls to zero along a cosine
    balance: float = 0  # from 0 to 1, evens out how often each class is drawn
    augment: float = 0  # the share of windows that are changed at random

    def steps(self, windows: Floats, labels: Labels, random: np.random.Generator) -> Iterator[Step]:
        """Lazy, since each step's dropout draws from `random` before the next step does."""
        records, batch = len(labels), self.batch
        if self.balance:
            # Batches of nearly equal size: a full step on a few leftover windows would undo the balance.
            batch = math.ceil(records / math.ceil(records / batch))
            odds = np.bincount(labels)[labels] ** -float(self.balance)
            odds /= odds.sum()
        for epoch in range(self.epochs):
            order = random.choice(records, records, p=odds) if self.balance else random.permutation(records)
            for first in range(0, records, batch):
                chosen, done = order[first : first + batch], epoch + first / records
                left = (1 + math.cos(math.pi * done / self.epochs)) / 2 if self.anneal else 1
                share = self.augment * (left > _PLAIN_BELOW)
                changes = draw_changes((len(chosen), *windows.shape[1:]), random, share)
                yield Step(chosen, self.rate * left, changes, epoch)
