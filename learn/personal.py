"""Fits the shared model to one device's labelled windows, be they five of a class or thousands."""

import math

import numpy as np

from learn.layout import Floats
from learn.learner import Learner

_BATCH = 16
_LEAST_STEPS = 250  # a few windows make an epoch of only a step or two


def epochs_and_steps(records: int, epochs: int) -> tuple[int, int]:
    """The epochs that it really takes, and the steps in each."""
    steps = math.ceil(records / _BATCH)
    return max(epochs, math.ceil(_LEAST_STEPS / steps)), steps


def personalise(
    learner: Learner, shared: Floats, random: np.random.Generator, *, epochs: int, rate: float, augment: float
) -> tuple[Floats, float]:
    """The personal weights, and the last epoch's loss."""
    return learner.train(
        shared,
        random,
        epochs=epochs_and_steps(learner.records, epochs)[0],
        batch=_BATCH,
        optimiser="adam",
        rate=rate,
        anneal=True,
        balance=1,
        augment=augment,
    )
