"""Local training, as a task's settings describe it."""

import numpy as np

from learn.layout import Floats
from learn.learner import Learner
from learn.model import Model
from learn.personal import personalise
from wire.tasks import Training


def train(
    learner: Learner,
    model: Model,
    training: Training,
    random: np.random.Generator,
    correction: Floats | None = None,
) -> tuple[Floats, float]:
    """The weights, and the last epoch's loss."""
    if training.personal:
        return personalise(
            learner,
            model.weights,
            random,
            epochs=training.epochs,
            rate=training.rate,
            augment=training.augment,
        )
    return learner.train(
        model.weights,
        random,
        epochs=training.epochs,
        batch=training.batch,
        optimiser=training.optimiser,
        rate=training.rate,
        proximal=training.proximal,
        correction=correction,
        balance=training.balance,
        augment=training.augment,
    )
