"""The cost formula, from the stored masks and the devices asked. It looks at no measured byte."""

from collections import defaultdict

from coordinator.errors import RunError
from coordinator.ledger import TERMS, Entry, Named, items_of
from coordinator.store import Store


class Formula:
    """Takes a run's entries in order."""

    def __init__(self) -> None:
        self._active: dict[tuple[str, int], int] = {}
        self._round = -1
        self._models_named: defaultdict[str, set[str]] = defaultdict(set)

    def values(self, entry: Entry, store: Store) -> tuple[int, int]:
        """How many values it charges for the exchange, down and up."""
        if entry.superseded or not entry.models:
            return 0, 0
        if entry.round != self._round:
            self._round = entry.round
            self._models_named.clear()
        one_model = self._kept(entry.models[0], store)  # |W|·(1 − s)
        down_item, up_item = items_of(entry.task)
        down = one_model if down_item in TERMS else 0
        named = self._models_named[entry.device]
        if down_item == "candidates":
            down = sum(self._kept(one, store) for one in set(entry.models) if one.model not in named)
        for one in entry.models:
            named.add(one.model)
        if up_item == "losses":
            return down, 2 if entry.task == "Violation" else len(entry.models)
        return down, one_model if up_item in TERMS else 0

    def _kept(self, named: Named, store: Store) -> int:
        key = named.mask, named.size
        if key not in self._active:
            mask = store.mask(named)
            if mask is None:
                raise RunError(f"the ledger names mask {named.mask}, which the run does not have")
            self._active[key] = mask.active
        return self._active[key]
