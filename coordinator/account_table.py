"""Bytes by round, device and direction, as one table of integers: a long ledger has a million such rows."""

from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from coordinator.ledger import ITEMS, TERMS

Direction = Literal["down", "up"]
Cells = NDArray[np.int64]
Key = TypeVar("Key", bound=Hashable)

DIRECTIONS: tuple[Direction, Direction] = "down", "up"

# An account's cells: each item, `wire`, and then each term's formula, sent and skipped. The terms lead ITEMS,
# so a term's cell is its item's plus one of these.
ITEM = {item: cell for cell, item in enumerate(ITEMS)}
WIRE = len(ITEMS)
FORMULA, SENT, SKIPPED, WIDTH = (WIRE + 1 + part * len(TERMS) for part in range(4))

_EMPTY_ROW = array("q", [0] * len(DIRECTIONS) * WIDTH)


@dataclass(frozen=True)
class Account:
    """In bytes. `formula`, `sent` and `skipped` are by term, at the formula's price for a value."""

    formula: Counter[str]
    sent: Counter[str]
    skipped: Counter[str]
    items: Counter[str]
    wire: int

    @classmethod
    def of(cls, account: Cells) -> "Account":
        cells = account.tolist()

        def named(names: Iterable[str], first: int) -> Counter[str]:
            return Counter(dict(zip(names, cells[first:], strict=False)))

        formula, sent, skipped = (named(TERMS, first) for first in (FORMULA, SENT, SKIPPED))
        return cls(formula, sent, skipped, named(ITEMS, 0), cells[WIRE])


class AccountTable(dict[tuple[int, str], int]):
    """From a round and a device to where in `cells` their account down begins. The account up follows."""

    def __init__(self) -> None:
        super().__init__()
        self.cells = array("q")

    def __missing__(self, key: tuple[int, str]) -> int:
        self[key] = start = len(self.cells)
        self.cells += _EMPTY_ROW
        return start

    def as_array(self) -> Cells:
        """[key, direction, cell]. No row can be added while this view is held."""
        return np.frombuffer(self.cells, np.int64).reshape(-1, len(DIRECTIONS), WIDTH)

    def summed(self, groups: Iterable[Key]) -> tuple[list[Key], Cells]:
        """Given each key's group: the groups, and their sums as [group, direction, cell]."""
        numbers: dict[Key, int] = {}
        of_rows = np.array([numbers.setdefault(group, len(numbers)) for group in groups], np.intp)
        sums = np.zeros((len(numbers), len(DIRECTIONS), WIDTH), np.int64)
        np.add.at(sums, of_rows, self.as_array())
        return list(numbers), sums

    def accounts(self) -> Iterator[tuple[tuple[int, str, Direction], Account]]:
        for (number, device), row in zip(self, self.as_array(), strict=True):
            for direction, account in zip(DIRECTIONS, row, strict=True):
                yield (number, device, direction), Account.of(account)
