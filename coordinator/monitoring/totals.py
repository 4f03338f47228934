"""Running totals of a ledger, by round, by device and by kind, so that no entry is booked twice."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from coordinator.accounts import Books
from coordinator.ledger import ITEMS, TERMS, Entry
from coordinator.monitoring.views import Device, LedgerLine, Spread
from coordinator.store import Store

_BOOKED_AT_ONCE = 50  # so few rows die young, and cost the garbage collector nothing


class Totals:
    """Takes only entries that will not change any more."""

    def __init__(self) -> None:
        self.last_exchange = 0
        self.devices: dict[str, Device] = {}
        self.measured: Counter[int] = Counter()  # by round
        self.formula: Counter[int] = Counter()
        self.accuracy: dict[int, Spread] = {}
        self._books = Books()
        self._items: dict[str, defaultdict[str, int]] = {"down": defaultdict(int), "up": defaultdict(int)}
        self._charged: Counter[str] = Counter()  # by term
        self._skipped: Counter[str] = Counter()
        self._scores: defaultdict[int, dict[str, float]] = defaultdict(dict)  # of the latest round alone

    def take(self, store: Store, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        note_contacts(self.devices, entries)
        for first in range(0, len(entries), _BOOKED_AT_ONCE):
            self._books.take(store, entries[first : first + _BOOKED_AT_ONCE])
            self._empty_books()
        for entry in entries:
            if not entry.superseded and (accuracy := _accuracy(entry)) is not None:
                self._scores[entry.round].setdefault(entry.device, accuracy)
        self.accuracy |= {number: spread(scores) for number, scores in self._scores.items()}
        last = entries[-1]
        self._scores = defaultdict(dict, {n: own for n, own in self._scores.items() if n == last.round})
        self.last_exchange = last.exchange

    def lines(self) -> list[LedgerLine]:
        down, up = self._items["down"], self._items["up"]
        return [
            LedgerLine(
                item=item,
                down=down[item],
                up=up[item],
                measured=down[item] + up[item],
                formula=self._charged[item] if item in TERMS else None,
                skipped=self._skipped[item] if item in TERMS else None,
            )
            for item in ITEMS
        ]

    def _empty_books(self) -> None:
        for (number, name, direction), account in self._books.rows.items():
            items, measured = self._items[direction], 0
            for item, count in account.items.items():
                items[item] += count
                measured += count
            for term, count in account.formula.items():
                self._charged[term] += count
                self._skipped[term] += account.skipped[term]
                self.formula[number] += count
            self.measured[number] += measured
            if direction == "down":
                self.devices[name].bytes_down += measured
            else:
                self.devices[name].bytes_up += measured
        self._books.rows.clear()


def note_contacts(devices: dict[str, Device], entries: Iterable[Entry]) -> None:
    """Keeps the latest of what each device said, or failed to say."""
    for entry in entries:
        if not (device := devices.get(entry.device)):
            device = devices[entry.device] = Device(name=entry.device)
        if entry.traffic:
            device.last_contact = entry.time + entry.seconds
        if entry.trouble and entry.outcome != "absent":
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
