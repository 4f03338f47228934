"""Answers a strategy's queries from real devices, asking again until there is a quorum."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from coordinator.bounds import flags_for
from coordinator.courier import Courier
from coordinator.errors import RunError
from coordinator.exchanges import Exchange, Exchanges
from coordinator.ledger import TERMS, Named, items_of
from coordinator.quorum import Errand, Quorum
from coordinator.recipe import Recipe
from coordinator.roster import Roster
from coordinator.strategies.queries import Answers, Query
from coordinator.tally import Tally
from learn.model import Model
from wire.codec import NUMBER_BYTES
from wire.errors import ProtocolError
from wire.messages import Answer, Result, Work

log = logging.getLogger("sparsefleet.coordinator")


class Fleet:
    def __init__(self, exchanges: Exchanges, roster: Roster, recipe: Recipe, channels: int) -> None:
        self._exchanges, self._roster, self._recipe, self._channels = exchanges, roster, recipe, channels
        self.courier = Courier(recipe.coding.codec())
        self.flagged: dict[str, str] = {}  # devices whose answers had to be bounded, and the first reason

    def begin_round(self, number: int) -> None:
        self._exchanges.round = number
        self._roster.readmit()
        self._quorum = Quorum(number, self._recipe, self._roster)
        self._queries_asked: Counter[str] = Counter()
        self._models_named: defaultdict[str, set[bytes]] = defaultdict(set)

    def ask(self, queries: list[Query]) -> list[Answers]:
        self._check_devices([device for query in queries for device in query.devices])
        self._roster.readmit()
        records = self._roster.records
        codec, bound = self.courier.codec, self._recipe.update_bound
        tallies = [Tally(query, records, self._channels, codec, bound) for query in queries]
        errands = [errand for tally in tallies for errand in self._errands(tally)]
        required = [errand for errand in errands if not errand.tally.query.optional]
        give_up_at, attempt = time.monotonic() + self._recipe.wait_limit, errands
        while attempt:
            self._attempt(attempt)
            attempt = self._quorum.to_retry(required, give_up_at)
        for errand in errands:
            if not errand.done and errand.exchange and errand.exchange.entry.outcome != "absent":
                log.warning("going on without %s", errand)
        answers = [tally.answers() for tally in tallies]
        flags = {device: reason for tally in tallies for device, reason in tally.outliers.items()}
        excesses = {device: excess for tally in tallies for device, excess in tally.excesses.items()}
        for device, reason in (flags | flags_for(excesses, len(records))).items():
            if device not in self.flagged:
                self.flagged[device] = reason
                log.warning("check the sensor of %s: %s", device, reason)
        return answers

    def _attempt(self, errands: list[Errand]) -> None:
        earlier = [errand.exchange.entry for errand in errands if errand.exchange]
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

    def _errands(self, tally: Tally) -> list[Errand]:
        models = self.courier.rounded(tally.query.models) if tally.query.devices else []
        return [self._errand(device, tally, models) for device in tally.query.devices]

    def _errand(self, device: str, tally: Tally, models: list[Model]) -> Errand:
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
        return {"weight_values": list(models), "candidates": list(new.values())}.get(item, [])

    def _prepare(self, errand: Errand) -> Exchange:
        # `accept` must not hold the errand: in a cycle, each round's vectors would wait for the collector.
        device, tally = errand.device, errand.tally
        query, shape = tally.query, tally.shape
        task, member, work = type(query.task).__name__, self._roster.joined.get(device), None
        if member:
            work = Work(
                self._exchanges.round,
                errand.number,
                member.version,
                query.task,
                [model.digests.model for model in errand.models],
                member.stock.supply(errand.models, errand.forget, self.courier),
                errand.forget,
            )

        def accept(answer: Answer) -> None:
            if not (member and isinstance(answer, Result)):
                raise ProtocolError("it gave the wrong kind of answer")
            tally.add(device, answer)
            member.version = answer.version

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
