"""Keeps a run within `device_budget`: fewer rounds, and no training that leaves too little for the end."""

import logging
from collections.abc import Callable, Mapping

import msgspec

from coordinator.spending import Spending
from coordinator.store import Setup, Store

log = logging.getLogger("sparsefleet.coordinator")

_RESERVE_FACTOR = 1.25  # for the forecast's error


class Fit(msgspec.Struct):
    rounds: int
    asked_rounds: int
    reserve: int  # what one more round and the end can cost a device, as forecast


Fitter = Callable[[Setup, Mapping[str, int]], Fit]  # takes each device's training records


def fit_once(store: Store, fitter: Fitter, records: Mapping[str, int]) -> None:
    setup = store.setup()
    if not setup.recipe.device_budget or store.fact("fit", Fit) is not None:
        return
    fit = fitter(setup, records)
    if store.last_round() is not None:  # a budget that was set on resuming: the schedule is under way
        fit.rounds = fit.asked_rounds
    if fit.rounds < fit.asked_rounds:
        log.info("%d of the %d rounds fit the budget", fit.rounds, fit.asked_rounds)
    recipe = msgspec.structs.replace(setup.recipe, rounds=fit.rounds)
    store.set_facts(fit=fit, setup=msgspec.structs.replace(setup, recipe=recipe))


def can_afford_a_round(spending: Spending, fit: Fit | None, device: str) -> bool:
    return fit is None or spending.allows(device, round(_RESERVE_FACTOR * fit.reserve))
