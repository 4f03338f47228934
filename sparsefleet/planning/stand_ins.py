"""A large fleet is rehearsed in miniature: each stand-in plays several devices, and is drawn as often."""

import math
from collections.abc import Mapping

from coordinator.recipe import Recipe

_MOST_REHEARSED_IN_FULL = 64
_FEWEST_DEVICES = 32
_FEWEST_DRAWN_IN_A_CLUSTER = 2  # a lone update moves the model otherwise than a mean does

Parts = dict[str, list[str]]  # by stand-in, the devices that it plays


def in_full(windows: Mapping[str, int]) -> Parts:
    return {device: [device] for device in sorted(windows)}


def miniature(recipe: Recipe, windows: Mapping[str, int]) -> tuple[int, Parts]:
    """The cohort, and the parts. Only for runs in which a device's bytes do not depend on the others."""
    trainers = sorted(device for device in windows if windows[device])
    held_out = sorted(windows.keys() - trainers)
    cohort, count = recipe.cohort, len(trainers)
    if count > _MOST_REHEARSED_IN_FULL:
        drawn = min(cohort or count, count)
        fewest = max(_FEWEST_DRAWN_IN_A_CLUSTER * recipe.clusters, math.ceil(_FEWEST_DEVICES * drawn / count))
        cohort = min(drawn, fewest)
        count = round(count * cohort / drawn)
    return cohort, _parts(trainers, count) | _parts(held_out, min(len(held_out), _MOST_REHEARSED_IN_FULL))


def _parts(devices: list[str], count: int) -> Parts:
    groups = (
        devices[part * len(devices) // count : (part + 1) * len(devices) // count] for part in range(count)
    )
    return {group[0]: group for group in groups}
