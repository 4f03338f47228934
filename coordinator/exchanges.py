"""Sends requests and reads replies, with a ledger entry for each."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from coordinator.ledger import Entry, Named, Side, items_of, reply_side, request_side
from coordinator.spending import Spending
from coordinator.store import Store
from coordinator.switchboard import Line, Switchboard
from learn.errors import LearnError
from learn.model import Model
from wire.errors import ProtocolError
from wire.messages import Answer, Choose, Refusal, Request, Result, SecureWork, Work, decode_reply, encode
from wire.meter import message_bytes
from wire.secure.messages import Dealt, SecureAnswer, SecureRequest
from wire.transfer import Call
from wire.vitals import Vitals

_REPLY_FIELDS_BYTES = 16_384  # the most that a reply holds besides its vector, numbers and counts


@dataclass
class Exchange:
    entry: Entry
    call: Call | None  # None if the device is absent, and once it is over
    accept: Callable[[Answer], None]  # raises to refuse the answer
    down: Side  # goes into the entry once the device confirms it
    refused: bool = False  # by either side, so that asking again is unlikely to help
    is_veiled: bool = False  # the answer lacks the values that the formula charges
    carries: tuple[Entry, int] | None = None  # so many bytes of the answer are those values, for that entry

    @property
    def trouble(self) -> str:
        return self.entry.trouble


class Exchanges:
    def __init__(self, switchboard: Switchboard, store: Store) -> None:
        self._switchboard, self._store = switchboard, store
        self._last_number = store.last_exchange()
        self.counted_to = store.last_replies()
        self.round = 0
        self._requests: dict[bytes, bytes] = {}  # of the batch to come, so that equal ones share their bytes
        self.spending = Spending(store.setup().recipe.device_budget, store.entries())
        self.message_bytes = store.message_bytes()  # a running total, for progress

    def prepare(
        self,
        device: str,
        task: str,
        request: Request | None,
        accept: Callable[[Answer], None],
        *,
        models: Sequence[Named] = (),
        charged: Mapping[bytes, int] | None = None,
        values_up: int = 0,
        reply_limit: int = 0,
    ) -> Exchange:
        """`charged`: the values that the formula charges, by model. All are skipped until a reply comes."""
        self._last_number += 1
        switchboard, charged = self._switchboard, charged or {}
        entry = Entry(
            exchange=self._last_number,
            round=self.round,
            device=device,
            task=task,
            time=time.time(),
            outcome="lost" if request else "absent",
            session=switchboard.session,
            models=list(models),
            down=Side(skipped=sum(charged.values())),
            up=Side(skipped=values_up),
            trouble="" if request else "it is not connected",
        )
        if request is None:
            return Exchange(entry, None, accept, entry.down)
        data, topics, tag_bytes = encode(request), switchboard.topics, switchboard.presence.tag_bytes
        deliveries = request.deliveries if isinstance(request, Work) else []
        down = request_side(
            task, message_bytes(topics.down(device), len(data), tag_bytes), deliveries, charged
        )
        _book_secure(down, request.deal if isinstance(request, SecureWork) else request)
        if not self.spending.allows(device, down.packets):
            switchboard.presence.spent.add(device)
            entry.outcome, entry.trouble = "absent", "it has spent its `device_budget`"
            return Exchange(entry, None, accept, entry.down)
        reply_limit += _REPLY_FIELDS_BYTES
        # Twice, since QoS 1 may repeat a packet.
        entry.bound = 2 * (down.packets + message_bytes(topics.up(device), reply_limit, tag_bytes)[1])
        call = Call(entry.session, entry.exchange, self._requests.setdefault(data, data), reply_limit)
        return Exchange(entry, call, accept, down, is_veiled=isinstance(request, SecureWork | Choose))

    def run(
        self, batch: Sequence[Exchange], models: Sequence[Model] = (), replaced: Sequence[Entry] = ()
    ) -> None:
        """`replaced` are failed attempts at the same requests, which the formula then no longer charges."""
        self._requests.clear()
        for entry in replaced:
            entry.superseded = True
        entries = [exchange.entry for exchange in batch]
        by_device = {exchange.entry.device: exchange for exchange in batch}
        self._store.write_entries([*replaced, *entries], models)
        try:
            self._switchboard.exchange(
                {device: exchange.call for device, exchange in by_device.items() if exchange.call},
                lambda device, line: self._end(by_device[device], line),
            )
        finally:
            self._store.write_entries([*entries, *(one.carries[0] for one in batch if one.carries)])

    def _end(self, exchange: Exchange, line: Line) -> None:
        entry, data, exchange.call = exchange.entry, line.call.reply, None
        entry.seconds = max(time.time() - entry.time - (time.monotonic() - line.heard_at), 0)
        try:
            if data is None:
                raise ProtocolError(line.why_lost)
            reply = decode_reply(data)
        except ProtocolError as error:
            entry.trouble, exchange.refused = _printable(error), line.garbled or data is not None
            entry.bound += line.bytes_seen
            self.spending.add(entry)
            return
        answer = reply.answer
        try:
            if isinstance(answer, Refusal):
                raise ProtocolError(answer.reason)
            if isinstance(answer, Result) and answer.vitals:
                entry.vitals = Vitals.unpack(answer.vitals)
            exchange.accept(answer)
        except (LearnError, ProtocolError) as error:
            entry.trouble, exchange.refused = _printable(error), True
        topic, tag_bytes = self._switchboard.topics.up(entry.device), self._switchboard.presence.tag_bytes
        sizes = message_bytes(topic, len(data), tag_bytes)
        up = reply_side(entry.task, sizes, answer, not exchange.refused, entry.up.skipped)
        _book_secure(up, answer)
        if exchange.is_veiled:
            up.values, up.skipped = 0, entry.up.skipped
        if exchange.carries and not exchange.refused:
            work, carried = exchange.carries
            work.up.values, work.up.skipped = work.up.skipped, 0
            _move(up, "secure_aggregation", items_of(work.task)[1], carried)
        entry.outcome = "refused" if exchange.refused else "answered"
        entry.down, entry.up, entry.bound = exchange.down, up, 0
        entry.traffic, entry.continues = reply.traffic, reply.continues
        entry.gradient_evaluations = answer.gradient_evaluations if isinstance(answer, Result | Dealt) else 0
        self.counted_to[entry.device] = (entry.session, entry.exchange)
        self.spending.add(entry)
        self.message_bytes += entry.down.packets + entry.up.packets


def _book_secure(side: Side, message: object) -> None:
    if isinstance(message, SecureRequest | SecureAnswer):
        _move(side, "control", "secure_aggregation", len(msgspec.msgpack.encode(message)))


def _move(side: Side, source: str, target: str, count: int) -> None:
    side.items[source] -= count
    side.items[target] = side.items.get(target, 0) + count


def _printable(error: Exception) -> str:
    """A device's words must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in str(error))
