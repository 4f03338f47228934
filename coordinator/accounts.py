"""Sets three independent sources side by side, for each round, device and direction.

The formula comes from the masks, the items from the coordinator's measure of each message, and `wire`
from the devices' counts at their sockets. No figure is what remains of the others.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from coordinator.account_table import (
    DIRECTIONS,
    FORMULA,
    ITEM,
    SENT,
    SKIPPED,
    WIDTH,
    WIRE,
    Account,
    AccountTable,
    Cells,
    Direction,
)
from coordinator.errors import RunError
from coordinator.formula import Formula
from coordinator.ledger import TERMS, Entry, Side, items_of
from coordinator.store import Store
from wire.codec import VALUE_BYTES
from wire.meter import Count
from wire.mqtt import KEEP_ALIVE_SECONDS

# For the bound on what a device did not report: pings, calls, polls and attempts to reconnect.
_IDLE_BYTES_PER_KEEP_ALIVE = 2048

_REPEATS, _CONTROL, _FRAMING, _KEEP_ALIVE = (
    ITEM[item] for item in ("repeats", "control", "mqtt_framing", "keep_alive")
)
_DOWN, _UP = 0, WIDTH  # where a direction's account begins, in its row


class Books:
    """Takes a run's entries in order, in any number of parts."""

    def __init__(self) -> None:
        self.table = AccountTable()
        self.problems: list[str] = []
        self.unknown_bound = 0  # on bytes that devices never reported; they are not in `wire`
        self.gradient_evaluations = 0
        self.tls = 0  # and WebSocket framing; not in `wire` either
        self._last_reply: dict[str, Entry] = {}
        self._lost: defaultdict[str, list[Entry]] = defaultdict(list)
        self._formula, self._taken, self._latest_time = Formula(), 0, 0.0

    def take(self, store: Store, entries: Iterable[Entry]) -> None:
        try:
            for entry in entries:
                self._take(store, entry)
        except (KeyError, OverflowError) as error:
            raise RunError(f"exchange {self._taken} of the ledger cannot be booked: {error!r}") from None

    def _take(self, store: Store, entry: Entry) -> None:
        self._taken, self._latest_time = self._taken + 1, entry.time
        if entry.exchange != self._taken and not self.problems:
            self.problems.append(f"exchange {self._taken} is missing from the ledger")
        row = self.table[entry.round, entry.device]
        if entry.superseded:
            for start, side in ((row + _DOWN, entry.down), (row + _UP, entry.up)):
                self.table.cells[start + _REPEATS] += sum(side.items.values())
        else:
            down_values, up_values = self._formula.values(entry, store)
            down_item, up_item = items_of(entry.task)
            self._book(row + _DOWN, entry.down, down_item, down_values)
            self._book(row + _UP, entry.up, up_item, up_values)
            self.gradient_evaluations += entry.gradient_evaluations
        self._book_device_count(entry, row)

    def _book(self, start: int, side: Side, item: str, values: int) -> None:
        cells = self.table.cells
        for name, count in side.items.items():
            cells[start + ITEM[name]] += count
        if price := TERMS.get(item):
            term = start + ITEM[item]
            cells[term + FORMULA] += values * price
            cells[term + SENT] += side.values * price
            if side.skipped:
                cells[term + SKIPPED] += side.skipped * price

    def _book_device_count(self, entry: Entry, row: int) -> None:
        device, traffic = entry.device, entry.traffic
        if traffic is None:
            self._lost[device] += [entry] if entry.outcome == "lost" else []
            return
        if not entry.continues:
            self._end_count(device, entry.time)
        self._lost.pop(device, None)
        self.tls += traffic.wrapping
        # A count is taken before its reply is sent, so it covers this request and the reply before.
        previous = self._last_reply.get(device)
        self._book_count(entry, row, _DOWN, traffic.down, entry, entry.down.packets)
        self._book_count(
            entry, row, _UP, traffic.up, previous or entry, previous.up.packets if previous else 0
        )
        self._last_reply[device] = entry

    def _book_count(
        self, entry: Entry, row: int, way: int, count: Count, owner: Entry, measured: int
    ) -> None:
        cells, start, messages = self.table.cells, row + way, count.messages
        # Only on joining may a device have seen more messages: those of exchanges that were given up.
        given_up = max(messages - measured, 0) if entry.task == "Welcome" else 0
        repeats, framing = count.repeats + given_up, count.acks + count.connection
        cells[start + _FRAMING] += framing
        if rare := repeats + count.signals + count.keep_alive:
            cells[start + _REPEATS] += repeats
            cells[start + _CONTROL] += count.signals
            cells[start + _KEEP_ALIVE] += count.keep_alive
        cells[start + WIRE] += framing + rare
        owners_row = row if owner is entry else self.table[owner.round, owner.device]
        cells[owners_row + way + WIRE] += messages - given_up
        if messages - given_up != measured:
            self.problems.append(
                f"round {owner.round}, {owner.device}, {DIRECTIONS[way == _UP]}: the device counted "
                f"{messages:,} bytes of messages, the coordinator {measured:,}"
            )

    def _end_count(self, device: str, until: float) -> None:
        """No later count will cover the device's last reply, so the coordinator's measure of it stands."""
        last, lost = self._last_reply.pop(device, None), self._lost.pop(device, [])
        if last:
            self.table.cells[self.table[last.round, device] + _UP + WIRE] += last.up.packets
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
        keys = list(self.table)
        for row, way, problem in sorted(self._faults(), key=lambda fault: fault[:2]):
            self.problems.append(f"round {keys[row][0]}, {keys[row][1]}, {DIRECTIONS[way]}: {problem}")

    @cached_property
    def rows(self) -> dict[tuple[int, str, Direction], Account]:
        return dict(self.table.accounts())

    def total(self) -> Account:
        return Account.of(self._sums.sum(axis=0))

    def in_direction(self, direction: Direction) -> Account:
        return Account.of(self._sums[DIRECTIONS.index(direction)])

    @cached_property
    def _sums(self) -> Cells:
        sums: Cells = self.table.as_array().sum(axis=0)
        return sums

    def _faults(self) -> Iterator[tuple[int, int, str]]:
        """Each with its row and direction."""
        table = self.table.as_array()
        for (term, price), (way, direction) in itertools.product(TERMS.items(), enumerate(DIRECTIONS)):
            cells = table[:, way, ITEM[term] :]
            measured = cells[:, 0]
            sent, skipped, charged = (cells[:, part] // price for part in (SENT, SKIPPED, FORMULA))
            for row in _where(sent + skipped != charged):
                found = f"{sent[row]:,} values sent and {skipped[row]:,} skipped"
                yield row, way, f"{term}: {found}, but the formula has {charged[row]:,}"
            is_masked = self._is_secure and direction == "up"
            each = None if is_masked else self._value_bytes if price == VALUE_BYTES else price
            for row in _where(measured != sent * each if each else (measured != 0) != (sent != 0)):
                found = f"{sent[row]:,} values cannot take {measured[row]:,} bytes"
                yield row, way, f"{term}: {found} under this codec"
        itemised, wire = table[..., :WIRE].sum(axis=2), table[..., WIRE]
        for row, way in np.argwhere(itemised != wire).tolist():
            yield (
                row,
                way,
                f"the items add up to {itemised[row, way]:,} bytes, the wire to {wire[row, way]:,}",
            )


def _where(faulty: NDArray[np.bool_]) -> list[int]:
    return np.flatnonzero(faulty).tolist()
