"""Decides when a query has enough answers, and waits for them when it has not."""

import logging
import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from coordinator.errors import RunError
from coordinator.exchanges import Exchange
from coordinator.recipe import Recipe
from coordinator.roster import Roster
from coordinator.tally import Tally
from learn.model import Model

if TYPE_CHECKING:
    from coordinator.secure.secure_sum import SecureSum

log = logging.getLogger("sparsefleet.coordinator")

_MOST_REFUSALS = 3
_MOST_ATTEMPTS_PAST_A_QUORUM = 3  # a board may crash on the same request each time
_REMINDER_SECONDS = 30
_REDRAW_SECONDS = 10


class Redraw(Exception):
    """Too much of the cohort has gone, but others could take its place if the round began again."""


@dataclass
class Errand:
    """One device's part in one query, over all attempts."""

    device: str
    tally: "Tally | SecureSum"
    models: list[Model]  # the query's, as the codec rounds them
    number: int  # among the device's queries of this round
    forget: bool
    charged: list[Model]  # whose download the formula charges
    exchange: Exchange | None = None
    attempts: int = 0
    refusals: int = 0

    @property
    def done(self) -> bool:
        return self.exchange is not None and self.exchange.entry.outcome == "answered"

    def __str__(self) -> str:
        return f"{self.device}: {self.exchange.trouble if self.exchange else ''}"


class Quorum:
    """For one round."""

    def __init__(self, number: int, recipe: Recipe, roster: Roster) -> None:
        self._number, self._recipe, self._roster = number, recipe, roster
        self._away_at_start = roster.away
        # A board that misses the last stage gets no model, so that stage waits a while even with a quorum.
        self._linger_seconds = recipe.silence if number > recipe.rounds else 0.0

    def to_retry(self, errands: list[Errand], give_up_at: float) -> list[Errand]:
        """Nothing if the query may close. Otherwise, in time, the errands whose devices are back."""
        revoked = self._roster.revoked  # they will not return, so they are not waited for
        errands = [errand for errand in errands if errand.done or errand.device not in revoked]
        if not any(records for device, records in self._roster.records.items() if device not in revoked):
            raise RunError("every board that trains in this run has been revoked, or spent its budget")
        missing = [errand for errand in errands if not errand.done]
        hopeful = [errand for errand in missing if errand.refusals < _MOST_REFUSALS]
        answered, needed = len(errands) - len(missing), self._needed(errands)
        state = f"round {self._number}: {answered} of {len(errands)} devices answered and {needed} must"
        if answered + len(hopeful) < needed:
            raise RunError(f"{state} ({next(one for one in missing if one.refusals >= _MOST_REFUSALS)})")
        if answered >= needed:
            hopeful = [errand for errand in hopeful if errand.attempts < _MOST_ATTEMPTS_PAST_A_QUORUM]
        started = remind_at = time.monotonic()
        while answered < needed or (hopeful and time.monotonic() < started + self._linger_seconds):
            self._roster.readmit()
            if self._roster.revoked != revoked:
                return self.to_retry(errands, give_up_at)
            now = time.monotonic()
            if answered < needed and now > give_up_at:
                raise RunError(f"{state} ({missing[0]}); continue with --resume, or lower the quorum")
            if back := [errand for errand in hopeful if errand.device in self._roster.joined]:
                return back
            if now > started + min(_REDRAW_SECONDS, self._recipe.silence) and self._could_redraw(
                errands, needed
            ):
                raise Redraw(f"{state}; drawing others")
            if now >= remind_at:
                remind_at = now + _REMINDER_SECONDS
                log.warning("%s; waiting for %s", state, "; ".join(map(str, missing[:10])))
            self._roster.wait()
        if hopeful:
            self._linger_seconds = 0
        return []

    def _needed(self, errands: list[Errand]) -> int:
        counted = len(errands)
        if self._recipe.quorum < 1 and self._recipe.cohort:
            # While a cohort's worth remains, boards that left earlier must not block a fleet-wide query.
            there = sum(errand.device not in self._away_at_start for errand in errands)
            counted = max(there, min(counted, self._recipe.cohort))
        return math.ceil(round(self._recipe.quorum * counted, 6))

    def _could_redraw(self, errands: list[Errand], needed: int) -> bool:
        if self._recipe.quorum == 1 or not 1 <= self._number <= self._recipe.rounds:
            return False
        away = self._roster.away
        there = {device for device, records in self._roster.records.items() if records} - away
        spare = there - {errand.device for errand in errands}
        return bool(spare) and len(there) >= needed and away != self._away_at_start
