"""Carries secure sums through their round trips, all of a batch in step."""

import itertools
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from coordinator.bounds import blame_settings
from coordinator.errors import RunError
from coordinator.exchanges import Exchange, Exchanges
from coordinator.ledger import Entry
from coordinator.recipe import Recipe
from coordinator.roster import Member, Roster
from coordinator.secure.record import SecureRecord
from coordinator.secure.secure_sum import SecureSum, Step, Steps
from coordinator.strategies.queries import Query
from wire import tasks
from wire.errors import ProtocolError
from wire.messages import Answer
from wire.secure.collector import SumFailed
from wire.secure.messages import Introduce, Introduced

log = logging.getLogger("sparsefleet.coordinator")

_PEAK_DECAY = 0.5  # the most that a range shrinks from one sum to the next
_CLIPPED_SHARE_TO_WARN = 0.05
_REMINDER_SECONDS = 30
_MOST_SUMS_REFUSED, _MOST_ROUNDS_FAILED = 2, 10  # with no success in between


class Aggregator:
    def __init__(self, exchanges: Exchanges, roster: Roster, recipe: Recipe, channels: int) -> None:
        self._exchanges, self._roster, self._recipe, self._channels = exchanges, roster, recipe, channels
        self._serials = itertools.count()  # each session welcomes the devices anew, and they then count anew
        self._failing_since: int | None = None
        self._refused = 0

    def begin(self, query: Query, give_up_at: float) -> SecureSum:
        self._wait_for_minimum(give_up_at)
        roster, serials = self._roster, self._serials.__next__
        return SecureSum(query, roster.records, self._channels, self._recipe, roster.joined, serials)

    def restart(self, one: SecureSum) -> None:
        self._exchanges.run([], replaced=one.entries)
        one.restart()

    def introduce(self, devices: Iterable[str]) -> None:
        """A device has a new card after each welcome."""

        def accept(device: str, member: Member, answer: Introduced) -> None:
            if answer.card.name != device:
                raise ProtocolError("its card has another's name")
            member.card = answer.card

        members = {device: self._roster.joined.get(device) for device in devices}
        self._run(
            {
                device: Step(Introduce(), Introduced, partial(accept, device, member))
                for device, member in members.items()
                if member and not member.card
            }
        )

    def finish(
        self, sums: Sequence[SecureSum], worked: Mapping[str, Entry], record: SecureRecord
    ) -> dict[SecureSum, SumFailed]:
        """Returns those that failed. `worked` has each device's entry for the task itself."""
        for one in sums:
            _forget_slower_peaks(one, record)
        running = {one: one.steps(record.peaks.get(_kind(one), [])) for one in sums}
        failures: dict[SecureSum, SumFailed] = {}
        while running:
            steps: Steps = {}
            for one, generator in list(running.items()):
                try:
                    steps |= next(generator)
                except StopIteration:
                    self._failing_since, self._refused = None, 0
                    del running[one]
                except SumFailed as error:
                    failures[one] = error
                    del running[one]
            exchanges = self._run(steps, worked)
            for one in running:
                one.entries += [exchanges[d].entry for d in one.query.devices if d in exchanges]
        for one, failure in failures.items():
            self._stop_if_hopeless(one, failure)
        return failures

    def _stop_if_hopeless(self, one: SecureSum, failure: SumFailed) -> None:
        refusals = [entry for entry in one.entries if entry.task == "Deal" and entry.outcome == "refused"]
        self._refused += bool(refusals)
        if refusals and self._refused >= _MOST_SUMS_REFUSED:
            raise RunError(f"the devices refuse to sum ({refusals[0].device}: {refusals[0].trouble})")
        self.count_failure(str(failure))

    def count_failure(self, why: str) -> None:
        """A run that could unmask nothing would otherwise end as if it had trained."""
        self._failing_since = self._failing_since or self._exchanges.round
        if self._exchanges.round + 1 - self._failing_since >= _MOST_ROUNDS_FAILED:
            raise RunError(
                f"no secure sum has succeeded for {_MOST_ROUNDS_FAILED} rounds ({why}); "
                "continue with --resume"
            )

    def conclude(self, sums: Sequence[SecureSum], record: SecureRecord) -> None:
        """Takes in the sums that succeeded."""
        totals, peaks = record.totals, dict[str, list[float]]()
        for one in sums:
            plan, devices, kind = one.plan, one.answers().devices, _kind(one)
            if not (plan and devices):
                continue
            for device in devices:
                self._roster.accept_version(device, one.versions[device])
            values = plan.values * len(devices)
            totals.sums, totals.values = totals.sums + 1, totals.values + values
            totals.clipped, totals.bounded = totals.clipped + plan.clipped, totals.bounded + plan.over
            if plan.clipped > _CLIPPED_SHARE_TO_WARN * values:
                log.warning("%.0f%% of the values in a secure sum were clipped", 100 * plan.clipped / values)
            if plan.over > len(devices) / 2:
                blame_settings(diverged=plan.far_over > plan.over / 2)
            elif plan.over and totals.bounded == plan.over:
                log.warning("a board cut its update to `update_bound`; secure aggregation hides which")
            earlier = peaks.get(kind) or [_PEAK_DECAY * peak for peak in record.peaks.get(kind, [])]
            peaks[kind] = np.maximum(plan.peaks, earlier if len(earlier) == len(plan.peaks) else 0).tolist()
        record.peaks.update(peaks)

    def _wait_for_minimum(self, give_up_at: float) -> None:
        """With too few in the whole fleet, every round would fail at once and the run would be wasted."""
        roster, minimum, remind_at = self._roster, self._recipe.secure_minimum, 0.0
        while len(there := roster.trainers - roster.away) < minimum <= len(roster.trainers):
            state = f"secure aggregation needs {minimum} devices that train, and {len(there)} are here"
            if time.monotonic() > give_up_at:
                raise RunError(f"{state}; continue with --resume")
            if time.monotonic() > remind_at:
                remind_at = time.monotonic() + _REMINDER_SECONDS
                log.warning("%s; waiting for %s", state, ", ".join(sorted(roster.trainers - there)[:10]))
            roster.wait()
            roster.readmit()

    def _run(self, steps: Steps, worked: Mapping[str, Entry] | None = None) -> dict[str, Exchange]:
        def accept(step: Step, answer: Answer) -> None:
            if not isinstance(answer, step.expected):
                raise ProtocolError("it gave the wrong kind of answer")
            step.accept(answer)

        batch = {}
        for device, step in steps.items():
            request = step.request if device in self._roster.joined else None
            batch[device] = exchange = self._exchanges.prepare(
                device,
                type(step.request).__name__,
                request,
                partial(accept, step),
                reply_limit=step.reply_limit,
            )
            if worked and step.carried:
                exchange.carries = worked[device], step.carried
        if batch:
            self._exchanges.run(list(batch.values()))
        for device, exchange in batch.items():
            if exchange.entry.outcome != "answered":
                log.warning("%s left a secure sum: %s", device, exchange.trouble)
                self._roster.drop(device)
        return batch


def _forget_slower_peaks(one: SecureSum, record: SecureRecord) -> None:
    """When the learning rate goes up again, as in an extension, the old ranges would clip the updates."""
    if isinstance(task := one.query.task, tasks.Train):
        if task.training.rate > record.rate:
            record.peaks.pop(_kind(one), None)
        record.rate = task.training.rate


def _kind(one: SecureSum) -> str:
    return type(one.query.task).__name__
