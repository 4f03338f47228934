"""Who masks with whom, and how many must remain.

Up to `MOST_COMPLETE` devices all are neighbours, with the threshold of Bonawitz et al. (CCS 2017). More
stand on a shuffled ring, each with those nearest to it, as in Bell et al. (CCS 2020).
"""

import hashlib
import math
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

MOST_COMPLETE = 64
_DROPOUT = 0.3
_ODDS_AGAINST_FAILING = 1000


@cache
def reach_for(size: int) -> int:
    """The fewest neighbours on each side with which 30% may drop at random, and a majority remain for all."""
    dropped = int(_DROPOUT * size)
    for reach in range(MOST_COMPLETE // 4, size // 2):
        holders = 2 * reach + 1
        failing = sum(
            math.comb(dropped, gone) * math.comb(size - dropped, holders - gone)
            for gone in range(reach + 1, holders + 1)
        )
        if failing * size * _ODDS_AGAINST_FAILING <= math.comb(size, holders):
            return reach
    raise AssertionError(size)


class Graph:
    def __init__(self, cohort: Sequence[str], minimum: int, seed: bytes) -> None:
        self.cohort, self._minimum = cohort, minimum
        self.point = {name: position for position, name in enumerate(cohort, 1)}  # at which it holds shares
        self._reach = reach_for(len(cohort)) if len(cohort) > MOST_COMPLETE else 0
        self.threshold = self._reach + 1 if self._reach else max(minimum, 2 * len(cohort) // 3 + 1)
        if self._reach:
            self._ring = sorted(cohort, key=lambda name: hashlib.sha256(seed + name.encode()).digest())
            self._place = {name: place for place, name in enumerate(self._ring)}

    def holders(self, name: str, among: Collection[str]) -> list[str]:
        """Its neighbours and itself, in the cohort's order."""
        return [other for other in self._within(self._reach, name) if other in among]

    def acquaintances(self, name: str) -> list[str]:
        """Whose cards it must have seen. On the ring, enough to show that the fleet really is that large."""
        return [other for other in self._within(max(self._reach, MOST_COMPLETE // 2), name) if other != name]

    def _within(self, reach: int, name: str) -> Sequence[str]:
        if not self._reach:
            return self.cohort
        places = range(self._place[name] - reach, self._place[name] + reach + 1)
        return sorted(self._ring[place % len(self._ring)] for place in places)

    def neighbours(self, name: str, among: Collection[str]) -> list[str]:
        return [other for other in self.holders(name, among) if other != name]

    def is_enough(self, remaining: Collection[str]) -> bool:
        """Whether they can recover every secret, and their masks tie them all into one sum."""
        if len(remaining) < max(self._minimum, self.threshold):
            return False
        if not self._reach:
            return True
        there = np.array([name in remaining for name in self._ring], np.int64)
        around = np.convolve(np.pad(there, self._reach, "wrap"), np.ones(2 * self._reach + 1), "valid")
        places = np.flatnonzero(there)
        widest_gap = np.diff(places, append=places[0] + len(there)).max()
        return bool(around.min() >= self.threshold and widest_gap <= self._reach)
