"""Who takes part in a run: gathering the devices, letting them back in, and letting them go."""

import logging
import math
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import msgspec

from coordinator.errors import RunError
from coordinator.exchanges import Exchange, Exchanges
from coordinator.stock import Stock
from coordinator.store import Enrolment
from coordinator.switchboard import Switchboard
from wire.errors import ProtocolError
from wire.messages import Answer, Farewell, Joined, Welcome
from wire.secure.messages import Card

log = logging.getLogger("sparsefleet.coordinator")

_FIRST_CALL_SECONDS, _LONGEST_CALL_SECONDS = 2.0, 60.0
_RESUME_SECONDS = 35.0  # more than two of a device's longest waits to reconnect


@dataclass(frozen=True)
class Expected:
    """How many devices to wait for, and their names as far as they are known."""

    count: int
    names: Collection[str] = ()
    simulated: bool = False  # then nobody will come to replace one that cannot join


@dataclass
class Member:
    stock: Stock
    card: Card | None = None  # for secure sums
    met: dict[str, Card] = field(default_factory=dict)  # the others' cards that it has


class Roster:
    """What a round asks of it costs nothing for a device that is there and is not drawn."""

    def __init__(
        self, switchboard: Switchboard, exchanges: Exchanges, welcome: Welcome, enrolled: dict[str, Enrolment]
    ) -> None:
        self._switchboard, self._exchanges, self._welcome = switchboard, exchanges, welcome
        self.enrolled = enrolled
        self.records = {device: enrolment.train_records for device, enrolment in enrolled.items()}
        self.edition = 0  # goes up whenever those two change
        self.joined: dict[str, Member] = {}
        self.memories: dict[str, int] = {}  # the accepted version of each device's memory, unless that is 0
        self._outside = set(enrolled)  # known of, but not joined
        self._turned_away: dict[str, str] = {}  # until they restart, or the next call while gathering
        self._call_at, self._call_wait = 0.0, _FIRST_CALL_SECONDS

    @property
    def away(self) -> set[str]:
        missing = self._outside | self._switchboard.presence.disconnected
        return {device for device in missing if device in self.enrolled}

    @property
    def revoked(self) -> set[str]:
        """Those who will not come back: revoked, or out of budget."""
        presence = self._switchboard.presence
        return {device for device in presence.spent if device in self.enrolled}.union(
            presence.revoked_of(self.enrolled)
        )

    @property
    def trainers(self) -> set[str]:
        return {device for device, records in self.records.items() if records} - self.revoked

    def rewind(self, memories: dict[str, int] | None) -> None:
        """A round that is run again starts from the committed memories."""
        self.memories = dict(memories or {})

    def accept_version(self, device: str, version: int) -> None:
        """Also of a device that has dropped since it answered."""
        if version:
            self.memories[device] = version
        else:
            self.memories.pop(device, None)

    def gather(self, expected: Expected) -> None:
        """Waits until enough devices have joined. More may join at any time."""
        resuming = bool(self.enrolled)
        names = set(self.enrolled or expected.names)
        count = len(self.enrolled) or expected.count
        # A resumed run need not wait for a board that has died meanwhile: each query waits for its quorum.
        go_on_at = time.monotonic() + (_RESUME_SECONDS if resuming and not expected.simulated else math.inf)
        if resuming and expected.simulated and names != set(expected.names):
            raise RunError(f"this run was started with other devices: {_listed(names)}")
        presence = self._switchboard.presence
        self._switchboard.listen(0)
        while True:
            self._admit()
            if count == len(names):  # everyone is waited for, but a revoked board will not come
                names = {name for name in names if not presence.is_revoked(name)} - presence.spent
                count = len(names) or 1
            if presence.spent and presence.spent.issuperset(self.enrolled or presence.present):
                raise RunError("every board has spent its budget: resume with a higher device_budget")
            if expected.simulated and self._turned_away:
                raise RunError("device {} cannot join: {}".format(*min(self._turned_away.items())))
            if len(self.joined) >= count or time.monotonic() > go_on_at:
                break
            if self._call_if_due() and self._call_wait > 2 * _FIRST_CALL_SECONDS:
                missing = _listed(names - self.joined.keys())
                who = f"still missing: {missing}" if missing else f"so far: {_listed(self.joined) or 'none'}"
                log.info("%d of %d devices have joined; %s", len(self.joined), count, who)
                self._turned_away.clear()  # the data that they lacked may have been deployed since
            self.wait()
        self._call_wait = _FIRST_CALL_SECONDS

    def wait(self) -> None:
        self._switchboard.listen(0.2)

    def readmit(self) -> None:
        self._admit()
        if away := self.away:
            self._call_if_due(sorted(away - self.revoked))
        else:
            self._call_wait = _FIRST_CALL_SECONDS

    def drop(self, device: str) -> None:
        """After any failed exchange a device joins again, and so says what it holds."""
        if self.joined.pop(device, None):
            self._outside.add(device)
            # One that kept its connection says hello only when called, so the back-off starts anew.
            self._call_at, self._call_wait = 0.0, _FIRST_CALL_SECONDS

    def dismiss(self) -> None:
        self.readmit()
        self._exchanges.run(
            [
                self._exchanges.prepare(device, "Farewell", Farewell(), lambda _: None)
                for device in self.joined
            ]
        )

    def _call_if_due(self, only: Iterable[str] | None = None) -> bool:
        if due := time.monotonic() >= self._call_at:
            if only is None:
                self._switchboard.call_everyone()
            else:
                self._switchboard.call(only)
            self._call_at = time.monotonic() + self._call_wait
            self._call_wait = min(2 * self._call_wait, _LONGEST_CALL_SECONDS)
        return due

    def _admit(self) -> None:
        presence = self._switchboard.presence
        while presence.restarted:
            device = presence.restarted.pop()
            self.drop(device)
            self._turned_away.pop(device, None)
        self._outside |= presence.newcomers
        presence.newcomers.clear()
        waiting = (self._outside & presence.present) - presence.busy - presence.spent
        batch = [self._invite(device) for device in sorted(waiting) if device not in self._turned_away]
        if batch:
            self._exchanges.run(batch)
        for exchange in batch:
            if exchange.refused:
                self._turned_away[exchange.entry.device] = exchange.trouble
                log.warning("device %s cannot join: %s", exchange.entry.device, exchange.trouble)
            elif exchange.entry.outcome == "lost":
                log.warning(
                    "device %s said hello but did not join (%s): may it read its topic on the broker?",
                    exchange.entry.device,
                    exchange.trouble,
                )

    def _invite(self, device: str) -> Exchange:
        def accept(answer: Answer) -> None:
            if not isinstance(answer, Joined):
                raise ProtocolError("it gave the wrong kind of answer")
            if not answer.train_records + answer.test_records:
                raise ProtocolError(
                    "its recordings are too short for a single window"
                    + (", besides its `shots`" if self._welcome.shots else "")
                )
            origins = tuple(digest.hex() for digest in answer.origins)
            enrolment = Enrolment(
                answer.train_records, answer.test_records, answer.snapshot.hex(), origins, answer.board
            )
            earlier = self.enrolled.get(device, enrolment)
            if earlier.snapshot and earlier.snapshot != enrolment.snapshot:
                raise ProtocolError("its data is not what it started this run with")
            all_origins = tuple(dict.fromkeys(earlier.origins + origins))
            self.enrolled[device] = msgspec.structs.replace(enrolment, origins=all_origins)
            self.records[device] = enrolment.train_records
            self.edition += 1
            if self.memories.get(device) not in answer.versions:
                self.accept_version(device, 0)
            self.joined[device] = Member(Stock(answer.held))
            self._outside.discard(device)

        left, counted_to = self._exchanges.spending.left(device), self._exchanges.counted_to.get(device)
        welcome = msgspec.structs.replace(self._welcome, allowance=left, counted_to=counted_to)
        return self._exchanges.prepare(device, "Welcome", welcome, accept)


def _listed(names: Iterable[str], most: int = 40) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")
