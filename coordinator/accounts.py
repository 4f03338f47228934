"""Sets three independent sources side by side, for each round, device and direction.

The formula comes from the masks, the items from the coordinator's measure of each message, and `wire`
from the devices' counts at their sockets. No figure is what remains of the others.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from coordinator.formula import Formula
from coordinator.ledger import ITEMS, TERMS, Entry, Side, items_of
from coordinator.store import Store
from wire.codec import VALUE_BYTES
from wire.meter import Count
from wire.mqtt import KEEP_ALIVE_SECONDS

Direction = Literal["down", "up"]

# For the bound on what a device did not report: pings, calls, polls and attempts to reconnect.
_IDLE_BYTES_PER_KEEP_ALIVE = 2048


@dataclass
class Account:
    """In bytes. `formula`, `sent` and `skipped` are by term, at the formula's price for a value."""

    formula: Counter[str] = field(default_factory=Counter)
    sent: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    items: Counter[str] = field(default_factory=Counter)
    wire: int = 0

    def add(self, other: "Account") -> None:
        self.formula.update(other.formula)
        self.sent.update(other.sent)
        self.skipped.update(other.skipped)
        self.items.update(other.items)
        self.wire += other.wire


class Books:
    """Takes a run's entries in order, in any number of parts."""

    def __init__(self) -> None:
        self.rows: defaultdict[tuple[int, str, Direction], Account] = defaultdict(Account)
        self.problems: list[str] = []
        self.unknown_bound = 0  # on bytes that devices never reported; they are not in `wire`
        self.gradient_evaluations = 0
        self.tls = 0  # and WebSocket framing; not in `wire` either
        self._last_reply: dict[str, Entry] = {}
        self._lost: defaultdict[str, list[Entry]] = defaultdict(list)
        self._formula, self._taken, self._latest_time = Formula(), 0, 0.0

    def take(self, store: Store, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._taken, self._latest_time = self._taken + 1, entry.time
            if entry.exchange != self._taken and not self.problems:
                self.problems.append(f"exchange {self._taken} is missing from the ledger")
            down_values, up_values = self._formula.values(entry, store)
            down_item, up_item = items_of(entry.task)
            self._book(entry, "down", entry.down, down_item, down_values)
            self._book(entry, "up", entry.up, up_item, up_values)
            self._book_device_count(entry)
            self.gradient_evaluations += 0 if entry.superseded else entry.gradient_evaluations

    def total(self) -> Account:
        total = Account()
        for account in self.rows.values():
            total.add(account)
        return total

    def _book(self, entry: Entry, direction: Direction, side: Side, item: str, values: int) -> None:
        account = self.rows[entry.round, entry.device, direction]
        if entry.superseded:
            account.items["repeats"] += sum(side.items.values())
            return
        account.items.update(side.items)
        if item in TERMS:
            account.formula[item] += values * TERMS[item]
            account.sent[item] += side.values * TERMS[item]
            account.skipped[item] += side.skipped * TERMS[item]

    def _book_device_count(self, entry: Entry) -> None:
        device = entry.device
        if entry.traffic is None:
            self._lost[device] += [entry] if entry.outcome == "lost" else []
            return
        if not entry.continues:
            self._end_count(device, entry.time)
        self._lost.pop(device, None)
        self.tls += entry.traffic.wrapping
        # A count is taken before its reply is sent, so it covers this request and the reply before.
        previous = self._last_reply.get(device)
        self._book_count(entry, "down", entry.traffic.down, entry, entry.down.packets)
        self._book_count(
            entry, "up", entry.traffic.up, previous or entry, previous.up.packets if previous else 0
        )
        self._last_reply[device] = entry

    def _book_count(
        self, entry: Entry, direction: Direction, count: Count, owner: Entry, measured: int
    ) -> None:
        account = self.rows[entry.round, entry.device, direction]
        account.items["repeats"] += count.repeats
        account.items["control"] += count.signals
        account.items["mqtt_framing"] += count.acks + count.connection
        account.items["keep_alive"] += count.keep_alive
        # Only on joining may a device have seen more messages: those of exchanges that were given up.
        given_up = max(count.messages - measured, 0) if entry.task == "Welcome" else 0
        account.items["repeats"] += given_up
        account.wire += count.total - count.messages + given_up
        self.rows[owner.round, owner.device, direction].wire += count.messages - given_up
        if count.messages - given_up != measured:
            self.problems.append(
                f"round {owner.round}, {owner.device}, {direction}: the device counted "
                f"{count.messages:,} bytes of messages, the coordinator {measured:,}"
            )

    def _end_count(self, device: str, until: float) -> None:
        """No later count will cover the device's last reply, so the coordinator's measure of it stands."""
        last, lost = self._last_reply.pop(device, None), self._lost.pop(device, [])
        if last:
            self.rows[last.round, device, "up"].wire += last.up.packets
        if lost or (last and last.task != "Farewell"):
            idle_periods = 1 + math.ceil(max(until - (last or lost[0]).time, 0) / KEEP_ALIVE_SECONDS)
            self.unknown_bound += (
                sum(entry.bound for entry in lost) + idle_periods * _IDLE_BYTES_PER_KEEP_ALIVE
            )


class Accounts(Books):
    """A whole run's, closed and checked."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        recipe = store.setup().recipe
        self._value_bytes, self._is_secure = recipe.coding.codec().value_bytes, recipe.secure_aggregation
        self.take(store, store.entries())
        for device in self._last_reply.keys() | self._lost.keys():
            self._end_count(device, self._latest_time)
        self._check_rows()

    def _check_term(self, where: str, account: Account, term: str, is_masked: bool) -> None:
        price, measured = TERMS[term], account.items[term]
        sent, skipped, charged = (
            part[term] // price for part in (account.sent, account.skipped, account.formula)
        )
        if sent + skipped != charged:
            self.problems.append(
                f"{where}: {sent:,} values sent and {skipped:,} skipped, but the formula has {charged:,}"
            )
        each = None if is_masked else self._value_bytes if price == VALUE_BYTES else price
        if measured != sent * each if each else bool(measured) != bool(sent):
            self.problems.append(f"{where}: {sent:,} values cannot take {measured:,} bytes under this codec")

    def _check_rows(self) -> None:
        for (number, device, direction), account in self.rows.items():
            where = f"round {number}, {device}, {direction}"
            for term in TERMS:
                self._check_term(f"{where}: {term}", account, term, self._is_secure and direction == "up")
            itemised = sum(account.items[item] for item in ITEMS)
            if itemised != account.wire:
                self.problems.append(
                    f"{where}: the items add up to {itemised:,} bytes, the wire to {account.wire:,}"
                )
