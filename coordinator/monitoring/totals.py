"""Running totals of a ledger, by round, by device and by kind, so that no entry is booked twice."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from coordinator.accounts import Account, Books, Direction
from coordinator.ledger import ITEMS, TERMS, Entry
from coordinator.monitoring.views import Device, LedgerLine, Spread
from coordinator.store import Store


class _Rows(defaultdict[tuple[int, str, Direction], Account]):
    """A device's rows of all rounds are one account: making new ones took a third of the time."""

    def __init__(self) -> None:
        super().__init__()
        self.terms = Account()  # of all devices
        self.accounts: dict[tuple[str, Direction], Account] = {}

    def __missing__(self, key: tuple[int, str, Direction]) -> Account:
        if (own := key[1:]) not in self.accounts:
            self.accounts[own] = replace(self.terms, items=Counter())
        self[key] = self.accounts[own]
        return self[key]


class Totals:
    """Takes only entries that will not change any more."""

    def __init__(self) -> None:
        self.last_exchange = 0
        self.devices: dict[str, Device] = {}
        self.measured: Counter[int] = Counter()  # by round
        self.formula: Counter[int] = Counter()
        self.accuracy: dict[int, Spread] = {}
        self._books = Books()
        self._books.rows = self._rows = _Rows()
        self._scores: defaultdict[int, dict[str, float]] = defaultdict(dict)  # of the latest round alone

    def take(self, store: Store, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        note_contacts(self.devices, entries)
        for number, of_one_round in itertools.groupby(entries, lambda entry: entry.round):
            self._book(store, number, of_one_round)
        for entry in entries:
            if not entry.superseded and (accuracy := _accuracy(entry)) is not None:
                self._scores[entry.round].setdefault(entry.device, accuracy)
        self.accuracy |= {number: spread(scores) for number, scores in self._scores.items()}
        last = entries[-1]
        self._scores = defaultdict(dict, {n: own for n, own in self._scores.items() if n == last.round})
        self.last_exchange = last.exchange

    def lines(self) -> list[LedgerLine]:
        down, up, terms = defaultdict[str, int](int), defaultdict[str, int](int), self._rows.terms
        for (_, direction), account in self._rows.accounts.items():
            totals = down if direction == "down" else up
            for item, count in account.items.items():
                totals[item] += count
        return [
            LedgerLine(
                item=item,
                down=down[item],
                up=up[item],
                measured=down[item] + up[item],
                formula=terms.formula[item] if item in TERMS else None,
                skipped=terms.skipped[item] if item in TERMS else None,
            )
            for item in ITEMS
        ]

    def _book(self, store: Store, number: int, entries: Iterable[Entry]) -> None:
        rows = self._rows
        charged = rows.terms.formula.total()
        self._books.take(store, entries)
        self.formula[number] += rows.terms.formula.total() - charged
        for name in {name for _, name, _ in rows}:
            device = self.devices[name]
            before = device.bytes_down + device.bytes_up
            device.bytes_down = rows.accounts[name, "down"].items.total()
            device.bytes_up = rows.accounts[name, "up"].items.total()
            self.measured[number] += device.bytes_down + device.bytes_up - before
        rows.clear()


def note_contacts(devices: dict[str, Device], entries: Iterable[Entry]) -> None:
    """Keeps the latest of what each device said, or failed to say."""
    for entry in entries:
        if not (device := devices.get(entry.device)):
            device = devices[entry.device] = Device(name=entry.device)
        if entry.traffic:
            device.last_contact = entry.time + entry.seconds
        if entry.trouble and not (entry.outcome == "absent" and device.last_error):  # which says more
            device.last_error, device.last_error_round = entry.trouble, entry.round
        if vitals := entry.vitals:
            device.training_seconds = vitals.milliseconds / 1000
            device.memory_mb, device.celsius = vitals.memory_mb, vitals.celsius
            device.accuracy = _accuracy(entry)


def spread(accuracies: Mapping[str, float]) -> Spread:
    mean = statistics.fmean(accuracies.values())
    worst = min(sorted(accuracies), key=accuracies.__getitem__)
    return Spread(
        devices=len(accuracies),
        mean=mean,
        std=statistics.fmean((one - mean) ** 2 for one in accuracies.values()) ** 0.5,
        worst=accuracies[worst],
        worst_device=worst,
    )


def _accuracy(entry: Entry) -> float | None:
    vitals = entry.vitals
    return 100 * min(vitals.correct / vitals.tested, 1.0) if vitals and vitals.tested else None
