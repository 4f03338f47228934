"""One query under masks, from the devices' first answers to the unmasked sum. It does no I/O itself."""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import asdict

from coordinator.ledger import Entry
from coordinator.recipe import Recipe
from coordinator.roster import Member
from coordinator.secure.plan import Plan
from coordinator.shapes import shape_of
from coordinator.strategies.queries import Answers, Query
from coordinator.tally import check_outputs
from wire.errors import ProtocolError
from wire.messages import Answer, Result, SecureWork, Work
from wire.secure.collector import Collector, SumFailed
from wire.secure.messages import Confirmed, Deal, Dealt, Masked, SecureRequest, Shares, names_digest


@dataclass(frozen=True)
class Step:
    """A request to one device. `accept` gets its answer, if that is of the kind `expected`."""

    request: SecureRequest
    expected: type
    accept: Callable[[Any], None]
    reply_limit: int = 0
    carried: int = 0  # bytes of the answer that stand for the task's result


Steps = dict[str, Step]


class Pledged(SumFailed):
    may_pass = False


class SecureSum:
    """`joined` is the roster's own table, and so shows who has dropped or restarted since it answered."""

    def __init__(
        self,
        query: Query,
        records: Mapping[str, int],
        channels: int,
        recipe: Recipe,
        joined: Mapping[str, Member],
        serials: Callable[[], int],
    ) -> None:
        check_outputs(query)
        self.query, self.shape, self._recipe = query, shape_of(query, channels), recipe
        self._weights = {device: records[device] if query.by_records else 1 for device in query.devices}
        self._joined, self._serials = joined, serials
        self.restart()

    def restart(self) -> None:
        self._deal: Deal | None = None
        self._dealing: dict[str, bool] = {}  # who was asked, and whether to deal at once
        self._worked: dict[str, Member] = {}
        self._pledges: dict[str, bytes] = {}
        self.versions: dict[str, int] = {}  # of the devices' memories, which count only if the sum does
        self.plan: Plan | None = None
        self.entries: list[Entry] = []  # of its steps
        self._answers = Answers()

    def request(self, device: str, work: Work) -> SecureWork:
        """Shares go out with the first answers, which saves a round trip unless some are asked again."""
        if not self._dealing:
            self._new_deal(sorted(one for one in self.query.devices if one in self._joined))
        deal = None
        if self._deal and device in self._collector.graph.point and device not in self._dealing:
            deal = self._deal_for(device, self._deal)
        self._dealing[device] = deal is not None
        return SecureWork(
            **asdict(work), deal=deal, by_records=self.query.by_records, relative=self.query.relative
        )

    def add(self, device: str, answer: Answer) -> None:
        if self._dealing[device] and isinstance(answer, Dealt):
            self._add_dealt(device, answer)
        elif self._dealing[device] or not isinstance(answer, Result):
            raise ProtocolError("it gave the wrong kind of answer")
        self._worked[device], self.versions[device] = self._joined[device], answer.version

    def answers(self) -> Answers:
        return self._answers

    def steps(self, peaks: list[float]) -> Generator[Steps, None, None]:
        """Each yield is a round trip. Raises SumFailed, or leaves the `answers`."""
        members, exact = yield from self._settle_members()
        collector = self._collector
        self.plan = plan = Plan(
            self.query, self.shape, self._recipe, [self._weights[d] for d in members], peaks
        )
        sizes = plan.coder.size, plan.coder.vector_bytes or plan.coder.size
        requests = collector.ask_to_mask(members, exact, plan.encoding, plan.coder.size)
        yield {d: Step(one, Masked, partial(collector.add_masked, d), *sizes) for d, one in requests.items()}
        if confirms := collector.ask_to_confirm():
            yield {
                d: Step(one, Confirmed, partial(collector.add_confirmed, d)) for d, one in confirms.items()
            }
        yield {
            d: Step(one, Shares, partial(collector.add_shares, d))
            for d, one in collector.ask_to_unmask().items()
        }
        devices = [device for device in self.query.devices if device in collector.survivors]
        try:
            self._answers = plan.read(collector.total(), devices, [self._weights[d] for d in devices])
        except ProtocolError as error:
            raise SumFailed(str(error)) from None

    def _settle_members(self) -> Generator[Steps, None, tuple[list[str], bool]]:
        """Nothing is masked yet, so it is harmless to deal again among those who are left."""
        while True:
            ready = sorted(
                device for device, member in self._worked.items() if self._joined.get(device) is member
            )
            if len(ready) < self._recipe.secure_minimum:
                raise SumFailed(
                    f"only {len(ready)} answered, and `secure_minimum` is {self._recipe.secure_minimum}"
                )
            if self._recipe.quorum == 1 and len(ready) < len(self._worked):
                raise SumFailed("a device that had answered has gone")
            members, exact = self._largest_allowed(ready)
            if (
                self._deal
                and set(members) <= set(self._collector.dealers)
                and self._collector.graph.is_enough(members)
            ):
                return members, exact or self._recipe.quorum == 1
            self._new_deal(members)
            assert self._deal
            yield {
                d: Step(self._deal_for(d, self._deal), Dealt, partial(self._add_dealt, d)) for d in members
            }

    def _largest_allowed(self, ready: list[str]) -> tuple[list[str], bool]:
        """Either devices whose results are new, or exactly the set of an earlier sum."""
        groups = defaultdict(list)
        for device in ready:
            groups[self._pledges.get(device, b"")].append(device)
        new = groups.pop(b"", [])
        choices = [
            (sorted(devices), True)
            for pledge, group in groups.items()
            for devices in (group, group + new)
            if names_digest(devices) == pledge
        ]
        members, exact = max([*choices, (new, False)], key=lambda choice: len(choice[0]))
        if len(members) < self._recipe.secure_minimum:
            raise Pledged("its devices' results were in a sum with others, and a second would give one away")
        return members, exact

    def _new_deal(self, cohort: list[str]) -> None:
        if len(cohort) >= self._recipe.secure_minimum:
            self._deal = Deal(self._serials(), cohort, self._recipe.secure_minimum, [])
            self._collector = Collector(self._deal)

    def _deal_for(self, device: str, deal: Deal) -> Deal:
        graph, met = self._collector.graph, self._joined[device].met
        cards = [self._joined[other].card for other in graph.acquaintances(device)]
        unmet = [card for card in cards if card and met.get(card.name) is not card]
        met.update((card.name, card) for card in unmet)
        return Deal(deal.serial, deal.cohort, deal.minimum, unmet)

    def _add_dealt(self, device: str, dealt: Dealt) -> None:
        self._collector.add_dealt(device, dealt)
        self._pledges[device] = dealt.pledge
