"""Fits the shared model to one device's labelled windows, be they five of a class or thousands."""

import math

import numpy as np
from numpy.typing import NDArray

from learn.engine import Engine
from learn.layout import Floats, Labels
from learn.learner import Learner
from learn.model import Model

_LEAST_STEPS = 100  # a few windows make an epoch of only a step or two
_HIDDEN = 1e4  # a logit lowered by this much has a probability of exactly 0, and so no gradient
_UNSEEN_HANDICAP = 2.0  # in logits: a class that a device has never recorded is less likely there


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
    """The personal weights, under the model's mask, and the last epoch's loss. `windows` are scaled.

    Classes with no window here stay out of the loss, or it would teach the model that they never occur.
    """
    unseen = _unseen_biases(engine, model, windows[:1], labels)
    start = model.weights.copy()
    start[unseen] -= _HIDDEN
    weights, loss = Learner(engine, windows, labels, model.trainable).train(
        start,
        random,
        epochs=max(epochs, math.ceil(_LEAST_STEPS / math.ceil(len(labels) / batch))),
        batch=batch,
        optimiser="adam",
        rate=rate,
        anneal=True,
        balance=1,
        augment=augment,
    )
    weights[unseen] = model.weights[unseen] - _UNSEEN_HANDICAP
    return weights, loss


def _unseen_biases(engine: Engine, model: Model, window: Floats, labels: Labels) -> NDArray[np.intp]:
    """Where the absent classes' output biases lie. Empty if the network has no trainable ones."""
    classes = model.graph.classes
    absent = np.setdiff1d(np.arange(classes), labels)
    logits = engine.logits(model.weights, window).copy()
    nudges = np.arange(1, classes + 1, dtype=np.float32)
    for tensor, span in reversed(list(model.graph.layout.spans())):
        if tensor.size == classes and model.trainable.keep[span].all():
            # A user's network may name and order its tensors in any way, so the bias is known by its effect.
            nudged = model.weights.copy()
            nudged[span] += nudges
            change = engine.logits(nudged, window)[0] - logits[0]
            if np.allclose(change - change[0], nudges - nudges[0], atol=0.01):
                return span.start + absent
    return absent[:0]
