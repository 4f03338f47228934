"""Running totals of a ledger, by round, by device and by kind, so that no entry is booked twice."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from coordinator.account_table import DIRECTIONS, FORMULA, SENT, WIDTH, WIRE, Account, AccountTable
from coordinator.accounts import Books
from coordinator.ledger import ITEMS, TERMS, Entry
from coordinator.monitoring.views import Device, LedgerLine, Spread
from coordinator.store import Store


class Totals:
    """Takes only entries that will not change any more."""

    def __init__(self) -> None:
        self.last_exchange = 0
        self.devices: dict[str, Device] = {}
        self.measured: Counter[int] = Counter()  # by round
        self.formula: Counter[int] = Counter()
        self.accuracy: dict[int, Spread] = {}
        self._books = Books()
        self._sums = np.zeros((len(DIRECTIONS), WIDTH), np.int64)
        self._scores: defaultdict[int, dict[str, float]] = defaultdict(dict)  # of the latest round alone

    def take(self, store: Store, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        note_contacts(self.devices, entries)
        self._book(store, entries)
        for entry in entries:
            if not entry.superseded and (accuracy := _accuracy(entry)) is not None:
                self._scores[entry.round].setdefault(entry.device, accuracy)
        self.accuracy |= {number: spread(scores) for number, scores in self._scores.items()}
        last = entries[-1]
        self._scores = defaultdict(dict, {n: own for n, own in self._scores.items() if n == last.round})
        self.last_exchange = last.exchange

    def lines(self) -> list[LedgerLine]:
        down, up, both = map(Account.of, (*self._sums, self._sums.sum(axis=0)))
        return [
            LedgerLine(
                item=item,
                down=down.items[item],
                up=up.items[item],
                measured=both.items[item],
                formula=both.formula[item] if item in TERMS else None,
                skipped=both.skipped[item] if item in TERMS else None,
            )
            for item in ITEMS
        ]

    def _book(self, store: Store, entries: Iterable[Entry]) -> None:
        self._books.table = table = AccountTable()
        self._books.take(store, entries)
        cells = table.as_array()
        self._sums += cells.sum(axis=0)
        measured, charged = cells[..., :WIRE].sum(axis=2), cells[..., FORMULA:SENT].sum(axis=(1, 2))
        for (number, name), down, up, formula in zip(
            table, *measured.T.tolist(), charged.tolist(), strict=True
        ):
            device = self.devices[name]
            device.bytes_down += down
            device.bytes_up += up
            self.measured[number] += down + up
            self.formula[number] += formula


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
