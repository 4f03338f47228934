"""Keeps a run within `device_budget`: fewer rounds, and no training that leaves too little for the end."""

import logging
from collections.abc import Callable, Mapping

import msgspec

from coordinator.errors import RunError
from coordinator.spending import Spending
from coordinator.store import Enrolment, Setup, Store

log = logging.getLogger("sparsefleet.coordinator")

_RESERVE_FACTOR = 1.2  # for the forecast's error


class Fit(msgspec.Struct):
    rounds: int
    asked_rounds: int
    costs: list[int]  # the most that each round is forecast to cost a device, and lastly the end

    def reserve(self, number: int) -> int:
        """What a device must have left to be drawn in this round."""
        *rounds, end = self.costs
        cost = rounds[min(number, len(rounds)) - 1] if rounds else 0
        return round(_RESERVE_FACTOR * (cost + end))

    def allows_round(self, number: int, spending: Spending, device: str) -> bool:
        return spending.allows(device, self.reserve(number))


Fitter = Callable[[Setup, Mapping[str, int]], Fit]  # takes each device's training records


def fit_once(store: Store, fitter: Fitter, records: Mapping[str, int]) -> None:
    setup = store.setup()
    if not setup.recipe.device_budget or store.fact("fit", Fit) is not None:
        return
    log.info("rehearsing the run, to fit it to the budget")
    fit = fitter(setup, records)
    if store.last_round() is not None:  # a budget that was set on resuming: the schedule is under way
        fit.rounds = fit.asked_rounds
    if fit.rounds < fit.asked_rounds:
        log.info("%d of the %d rounds fit the budget", fit.rounds, fit.asked_rounds)
    recipe = msgspec.structs.replace(setup.recipe, rounds=fit.rounds)
    store.set_facts(fit=fit, setup=msgspec.structs.replace(setup, recipe=recipe))


def require_room_to_extend(store: Store, budget: int) -> None:
    """Or the finished run's scores would make way for a report that lacks some devices."""
    fit, spending = store.fact("fit", Fit) or Fit(0, 0, [0]), Spending(budget, store.entries())
    for device in sorted(store.fact("devices", dict[str, Enrolment]) or ()):
        if not fit.allows_round(fit.rounds, spending, device):
            raise RunError(f"{device} has too little of its budget left for more rounds: raise device_budget")
