"""Answers a strategy's queries from real devices, asking again until there is a quorum."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from coordinator.bounds import flags_for
from coordinator.courier import Courier
from coordinator.errors import RunError
from coordinator.exchanges import Exchange, Exchanges
from coordinator.ledger import TERMS, Named, items_of
from coordinator.quorum import Errand, Quorum
from coordinator.recipe import Recipe
from coordinator.roster import Roster
from coordinator.secure.record import SecureRecord
from coordinator.secure.rehearsal import is_summed
from coordinator.strategies.queries import Answers, Query
from coordinator.tally import Tally
from learn.model import Model
from wire.codec import NUMBER_BYTES
from wire.errors import ProtocolError
from wire.messages import Answer, Choose, Result, Work

if TYPE_CHECKING:
    from coordinator.secure.aggregator import Aggregator
    from coordinator.secure.secure_sum import SecureSum

log = logging.getLogger("sparsefleet.coordinator")

_MOST_SUMS_OF_EVERYONE = 10


class Fleet:
    def __init__(self, exchanges: Exchanges, roster: Roster, recipe: Recipe, channels: int) -> None:
        self._exchanges, self._roster, self._recipe, self._channels = exchanges, roster, recipe, channels
        self.courier = Courier(recipe.coding.codec())
        self.flagged: dict[str, str] = {}  # devices whose answers had to be bounded, and the first reason
        self.left_out: set[str] = set()  # of the scaler and the rounds
        self.secure_record = SecureRecord()

    @property
    def facts(self) -> dict[str, object]:
        """To be committed with each round."""
        return {
            "flagged": self.flagged,
            "left_out": sorted(self.left_out),
            "secure": self.secure_record if self._recipe.secure_aggregation else None,
        }

    def begin_round(self, number: int) -> None:
        self._exchanges.round = number
        self._roster.readmit()
        self._quorum = Quorum(number, self._recipe, self._roster)
        self._queries_asked: Counter[str] = Counter()
        self._models_named: defaultdict[str, set[bytes]] = defaultdict(set)

    def ask(self, queries: list[Query]) -> list[Answers]:
        self._check_devices([device for query in queries for device in query.devices])
        self._roster.readmit()
        give_up_at = time.monotonic() + self._recipe.wait_limit
        tallies = [self._tally(query, give_up_at) for query in queries]
        errands = [errand for tally in tallies for errand in self._errands(tally)]
        self._gather(errands, give_up_at)
        if sums := [tally for tally in tallies if not isinstance(tally, Tally)]:
            self._unmask(sums, errands, give_up_at)
        answers = [tally.answers() for tally in tallies]
        self._flag([tally for tally in tallies if isinstance(tally, Tally)])
        return answers

    @cached_property
    def _aggregator(self) -> "Aggregator":
        from coordinator.secure.aggregator import Aggregator  # a plain run does without cryptography

        return Aggregator(self._exchanges, self._roster, self._recipe, self._channels)

    def _tally(self, query: Query, give_up_at: float) -> "Tally | SecureSum":
        if is_summed(query, self._recipe) and query.devices:
            if len(query.devices) >= self._recipe.secure_minimum:
                return self._aggregator.begin(query, give_up_at)
            why = f"its {len(query.devices)} devices are fewer than `secure_minimum`"
            self._note_failure(query, why)
            if not self._recipe.device_budget:  # under one, the last rounds may be left to a few
                self._aggregator.count_failure(why)
            query = replace(query, devices=[])
        records, bound = self._roster.records, self._recipe.update_bound
        return Tally(query, records, self._channels, self.courier.codec, bound)

    def _gather(self, errands: list[Errand], give_up_at: float) -> None:
        required, attempt = [errand for errand in errands if not errand.tally.query.optional], errands
        while attempt:
            self._attempt(attempt)
            attempt = self._quorum.to_retry(required, give_up_at)
        for errand in errands:
            if not errand.done and errand.exchange and errand.exchange.entry.outcome != "absent":
                log.warning("going on without %s", errand)

    def _unmask(self, sums: list["SecureSum"], errands: list[Errand], give_up_at: float) -> None:
        """A quorum of everyone asks for the very same sum, so there a failed one is tried again."""
        aggregator, record, unfinished = self._aggregator, self.secure_record, sums
        for attempts_left in reversed(range(_MOST_SUMS_OF_EVERYONE if self._recipe.quorum == 1 else 1)):
            worked = {errand.device: errand.exchange.entry for errand in errands if errand.exchange}
            failures, unfinished = aggregator.finish(unfinished, worked, record), []
            for one, failure in failures.items():
                again = attempts_left and failure.may_pass and not one.query.optional
                self._note_failure(one.query, str(failure), "asking again" if again else "going on")
                if again:
                    aggregator.restart(one)
                    unfinished.append(one)
            if not unfinished:
                break
            self._roster.readmit()
            self._gather([errand for errand in errands if errand.tally in unfinished], give_up_at)
        aggregator.conclude(sums, record)

    def _note_failure(self, query: Query, why: str, then: str = "going on") -> None:
        task = type(query.task).__name__
        log.warning("round %d: no secure sum of %s: %s; %s", self._exchanges.round, task, why, then)
        self.secure_record.totals.failed += 1

    def _flag(self, tallies: list[Tally]) -> None:
        flags = {device: reason for tally in tallies for device, reason in tally.outliers.items()}
        self.left_out.update(flags)
        excesses = {device: excess for tally in tallies for device, excess in tally.excesses.items()}
        for device, reason in (flags | flags_for(excesses, len(self._roster.enrolled))).items():
            if device not in self.flagged:
                self.flagged[device] = reason
                log.warning("check the sensor of %s: %s", device, reason)

    def _attempt(self, errands: list[Errand]) -> None:
        earlier = [errand.exchange.entry for errand in errands if errand.exchange]
        if secure := [errand.device for errand in errands if not isinstance(errand.tally, Tally)]:
            self._aggregator.introduce(secure)
        with self.courier.sharing_work():
            batch = [self._prepare(errand) for errand in errands]
        queries = {id(errand.tally): errand.tally.query for errand in errands}.values()
        self._exchanges.run(batch, [model for query in queries for model in query.models], earlier)
        for errand, exchange in zip(errands, batch, strict=True):
            errand.exchange = exchange
            errand.attempts += 1
            errand.refusals += exchange.refused
            if not errand.done:
                self._roster.drop(errand.device)

    def _check_devices(self, asked: list[str]) -> None:
        for device, times in Counter(asked).items():
            if device not in self._roster.enrolled:
                raise RunError(f"the strategy asked {device!r}, which is not a device of this run")
            if times > 1:
                raise RunError(f"the strategy asked {device} {times} things at once")

    def _errands(self, tally: "Tally | SecureSum") -> list[Errand]:
        models = self.courier.rounded(tally.query.models) if tally.query.devices else []
        return [self._errand(device, tally, models) for device in tally.query.devices]

    def _errand(self, device: str, tally: "Tally | SecureSum", models: list[Model]) -> Errand:
        number = self._queries_asked[device]
        self._queries_asked[device] += 1
        forget = bool(models) and not self._models_named[device]  # those of earlier rounds
        charged = self._charged(device, models, items_of(type(tally.query.task).__name__)[0])
        return Errand(device, tally, models, number, forget, charged)

    def _charged(self, device: str, models: Sequence[Model], item: str) -> list[Model]:
        """The formula charges every download for training, and a candidate once in a round."""
        named = self._models_named[device]
        new = {model.digests.model: model for model in models if model.digests.model not in named}
        named.update(new)
        return list(new.values() if item == "candidates" else models if item in TERMS else ())

    def _prepare(self, errand: Errand) -> Exchange:
        # `accept` must not hold the errand: in a cycle, each round's vectors would wait for the collector.
        device, tally = errand.device, errand.tally
        query, shape = tally.query, tally.shape
        task, member, work = type(query.task).__name__, self._roster.joined.get(device), None
        if member:
            work = (Choose if query.choice else Work)(
                self._exchanges.round,
                errand.number,
                self._roster.memories.get(device, 0),
                query.task,
                [model.digests.model for model in errand.models],
                member.stock.supply(errand.models, errand.forget, self.courier),
                errand.forget,
            )
            if not isinstance(tally, Tally):
                work = tally.request(device, work)

        def accept(answer: Answer) -> None:
            if not isinstance(tally, Tally):
                tally.add(device, answer)
            elif member and isinstance(answer, Result):
                tally.add(device, answer)
                self._roster.accept_version(device, answer.version)
            else:
                raise ProtocolError("it gave the wrong kind of answer")

        return self._exchanges.prepare(
            device,
            task,
            work,
            accept,
            models=[Named.of(model) for model in errand.models],
            charged={model.digests.model: model.mask.active for model in errand.charged},
            values_up=(shape.values or shape.numbers) if items_of(task)[1] in TERMS else 0,
            reply_limit=self.courier.codec.most_bytes(shape.sizes)
            + (shape.numbers + shape.counts) * (NUMBER_BYTES + 1),
        )
