"""Fits the shared model to one device's labelled windows, be they five of a class or thousands."""

import math

import numpy as np

from learn.engine import Engine
from learn.layout import Floats, Labels
from learn.learner import Learner
from learn.model import Model

_LEAST_STEPS = 250  # a few windows make an epoch of only a step or two


def personalise(
    engine: Engine,
    model: Model,
    windows: Floats,
    labels: Labels,
    random: np.random.Generator,
    *,
    epochs: int = 24,
    batch: int = 16,
    rate: float = 3e-3,
    augment: float = 0.75,
) -> tuple[Floats, float]:
    """The personal weights, under the model's mask, and the last epoch's loss. `windows` are scaled."""
    return Learner(engine, windows, labels, model.trainable).train(
        model.weights,
        random,
        epochs=max(epochs, math.ceil(_LEAST_STEPS / math.ceil(len(labels) / batch))),
        batch=batch,
        optimiser="adam",
        rate=rate,
        anneal=True,
        balance=1,
        augment=augment,
    )
