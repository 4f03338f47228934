"""Draws devices in turn, so that all take part equally and none falls far behind the model."""

import itertools
from collections.abc import Sequence

from learn import seeds


def in_turn(seed: int, fleet: Sequence[str], size: int, number: int) -> list[str]:
    """The next `size` of a queue that is shuffled anew for each pass through the fleet."""
    if not size:
        return []
    first_pass, skipped = divmod((number - 1) * size, len(fleet))
    passes = (seeds.generator(seed, first_pass + n, "turns").permutation(len(fleet)) for n in (0, 1))
    queue = itertools.islice(itertools.chain.from_iterable(passes), skipped, None)
    return [fleet[position] for position in itertools.islice(dict.fromkeys(queue), size)]
