"""Draws devices in turn, so that all take part equally and none falls far behind the model."""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from learn import seeds


def in_turn(seed: int, fleet: Sequence[str], size: int, number: int) -> list[str]:
    """The next `size` of a queue that is shuffled anew for each pass through the fleet."""
    if not size:
        return []
    first_pass, skipped = divmod((number - 1) * size, len(fleet))
    queue = _order(seed, first_pass, len(fleet))[skipped : skipped + size].tolist()
    if len(queue) < size:
        queue += _order(seed, first_pass + 1, len(fleet))[:size].tolist()
    return [fleet[position] for position in itertools.islice(dict.fromkeys(queue), size)]


@lru_cache(maxsize=4)
def _order(seed: int, number: int, count: int) -> NDArray[np.int64]:
    return seeds.generator(seed, number, "turns").permutation(count)
