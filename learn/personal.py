"""Fits the shared model to one device's labelled windows, be they five of a class or thousands."""

import math

from learn.regimen import Regimen

_BATCH = 16
_LEAST_STEPS = 250  # a few windows make an epoch of only a step or two


def epochs_and_steps(records: int, epochs: int) -> tuple[int, int]:
    """The epochs that it really takes, and the steps in each."""
    steps = math.ceil(records / _BATCH)
    return max(epochs, math.ceil(_LEAST_STEPS / steps)), steps


def personal_regimen(records: int, *, epochs: int, rate: float, augment: float) -> Regimen:
    epochs = epochs_and_steps(records, epochs)[0]
    return Regimen(epochs, _BATCH, "adam", rate, anneal=True, balance=1, augment=augment)
