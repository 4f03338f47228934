"""A run from start to end: gather the devices, commit round after round, score, report."""

import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from coordinator import report
from coordinator.budget import Fit, Fitter, fit_once
from coordinator.errors import RunError
from coordinator.exchanges import Exchanges
from coordinator.fleet import Fleet
from coordinator.history import history_before, tested_on_old_windows
from coordinator.momentum import with_momentum
from coordinator.monitoring.monitor import Monitor
from coordinator.monitoring.versions import versions
from coordinator.quorum import Redraw
from coordinator.roster import Expected, Roster
from coordinator.secure.record import SecureRecord
from coordinator.secure.rehearsal import check_fleet_size, check_recipe
from coordinator.store import Enrolment, Setup, Store
from coordinator.strategies.base import State, Strategy
from coordinator.strategies.queries import drive
from coordinator.strategies.scoring import Scores, fine_tune_and_score
from coordinator.switchboard import Switchboard
from coordinator.trainers import Trainers
from export.template import dense_kernel_size
from learn.model import Model
from replay.durable import write_atomically
from wire.messages import Welcome

log = logging.getLogger("sparsefleet.coordinator")

_MAY_FLATTER = "its accuracy may flatter: its data mixes new files with ones trained on before"


def is_scored(store: Store) -> bool:
    return store.fact("scores", Scores) is not None


def is_finished(store: Store) -> bool:
    return bool(store.fact("dismissed", bool))


def write_report(store: Store, folder: Path) -> report.Report:
    made = report.make_report(store)
    write_atomically(folder / report.FILE_NAME, made.to_json().encode())
    return made


def welcome_to(setup: Setup) -> Welcome:
    recipe, task = setup.recipe, msgspec.to_builtins(setup.task)
    data = recipe.dataset, recipe.split, recipe.validation
    return Welcome(setup.run, task, *data, recipe.seed, recipe.coding, recipe.monitor, recipe.shots)


def train(
    store: Store,
    switchboard: Switchboard,
    expected: Expected,
    strategy_class: type[Strategy],
    initial_model: Callable[[], Model],
    fitter: Fitter,
    monitor: Monitor,
) -> None:
    """Goes on from the store's last committed round."""
    setup, done = store.setup(), store.last_round()
    recipe = setup.recipe
    # First, so that an unsupported layer is refused before any device is waited for.
    state = State([initial_model()]) if done is None else store.state()
    exchanges = Exchanges(switchboard, store)
    roster = Roster(
        switchboard, exchanges, welcome_to(setup), store.fact("devices", dict[str, Enrolment]) or {}
    )
    monitor.follow(switchboard, roster, expected, recipe.rounds, done or 0)
    store.set_facts(versions=versions())
    if done is not None:
        log.info("resuming after round %d", done)
        exchanges.round = done + 1
        switchboard.allow_for(store.longest_seconds())
    if is_scored(store):
        roster.gather(expected)
        _dismiss(roster, store)
        return
    check_recipe(strategy_class, recipe, state.models[0], len(setup.task.channels))
    store.supersede_after(-1 if done is None else done)
    roster.rewind(store.fact("memories", dict[str, int]))
    roster.gather(expected)
    _check_fleet(roster, setup)
    fit_once(store, fitter, roster.records)
    recipe, fit = store.setup().recipe, store.fact("fit", Fit)
    monitor.follow(switchboard, roster, expected, recipe.rounds, done or 0)
    fleet = Fleet(exchanges, roster, recipe, len(setup.task.channels))
    fleet.flagged = store.fact("flagged", dict[str, str]) or {}
    fleet.left_out = store.fact("left_out", set[str]) or set()
    fleet.secure_record = store.fact("secure", SecureRecord) or SecureRecord()
    for device in tested_on_old_windows(history_before(store), roster.enrolled):
        earlier = fleet.flagged.get(device, _MAY_FLATTER)
        fleet.flagged[device] = earlier if _MAY_FLATTER in earlier else f"{earlier}; {_MAY_FLATTER}"
        log.warning("%s: %s", device, _MAY_FLATTER)
    monitor.enter("training")
    trainers, stored_edition = Trainers(roster), None
    strategy = strategy_class(recipe, trainers.without(()))
    if done is None:
        fleet.begin_round(0)
        state = drive(strategy.start(state.models[0]), fleet.ask)
        dense = dense_kernel_size(state.models[0].graph)
        store.commit_round(0, 0, state, devices=roster.enrolled, **fleet.facts, dense_kernel_size=dense)

    def trainers_in(number: int) -> dict[str, int]:
        if number > recipe.rounds:
            return trainers.without(())
        records = trainers.without(fleet.left_out)
        if fit is None:
            return records
        spending = exchanges.spending
        return {one: count for one, count in records.items() if fit.allows_round(number, spending, one)}

    def begin(number: int) -> State:
        fleet.begin_round(number)
        strategy.see_fleet(trainers_in(number), roster.away)
        return drive(strategy.place_newcomers(replace(state, notes={})), fleet.ask)

    def run_round(number: int) -> State:
        while True:
            try:
                begun = begin(number)
                ended = drive(strategy.round(begun, number), fleet.ask) if strategy.devices else begun
                if not isinstance(ended, State):
                    raise RunError(
                        f"{strategy_class.__name__}.round must return a State, not {type(ended).__name__}"
                    )
                return with_momentum(begun, ended, recipe.server_momentum)
            except Redraw as reason:
                log.warning("%s", reason)
                store.supersede_after(number - 1)
                roster.rewind(store.fact("memories", dict[str, int]))

    def pause_before(number: int) -> None:
        exchanges.round = number  # a committed round's part of the ledger never changes
        monitor.wait_while_paused(roster)

    for number in range((done or 0) + 1, recipe.rounds + 1):
        pause_before(number)
        if fit and not trainers_in(number):
            log.warning("no device can afford round %d, so training ends here", number)
            break
        started = time.monotonic()
        state = run_round(number)
        if number == recipe.rounds or (fit and not trainers_in(number + 1)):
            # So that what is stored and exported is what the devices are tested on.
            state = replace(state, models=[fleet.courier.rounded([model])[0] for model in state.models])
        seconds = time.monotonic() - started
        changed = {} if stored_edition == roster.edition else {"devices": roster.enrolled}
        store.commit_round(number, seconds, state, memories=roster.memories, **changed, **fleet.facts)
        stored_edition = roster.edition
        phase, loss, sent = str(state.notes.get("phase", "")), _loss(state), exchanges.message_bytes
        monitor.round_done(number, seconds, phase, loss, sent)
        log.info(_progress(number, recipe.rounds, phase, loss, sent, seconds), extra={"round": number})

    pause_before(recipe.rounds + 1)
    monitor.enter("scoring")
    log.info("fine-tuning and testing" if recipe.fine_tune_epochs else "testing")
    state = begin(recipe.rounds + 1)
    enrolled = dict(roster.enrolled)
    scores = drive(
        fine_tune_and_score(strategy, state, sorted(enrolled.keys() - roster.revoked), setup.run), fleet.ask
    )
    # Before the farewell, after which a device may be gone for good.
    store.set_facts(scores=scores, devices=enrolled, cluster_of=state.cluster_of, **fleet.facts)
    _dismiss(roster, store)


def _dismiss(roster: Roster, store: Store) -> None:
    roster.dismiss()
    store.set_facts(dismissed=True)


def _check_fleet(roster: Roster, setup: Setup) -> None:
    records = Trainers(roster).without(())
    tested = {device for device, enrolment in roster.enrolled.items() if enrolment.test_records}
    if not records:
        raise RunError("none of the devices has training windows")
    check_fleet_size(setup.recipe, len(records))
    if not (setup.recipe.rounds or setup.recipe.shots) and not tested & records.keys():
        raise RunError(
            f"{setup.task.name} tests only subjects who never train, so local training has no score"
        )
    only_tested = len(roster.enrolled) - len(records)
    log.info(
        "%d devices train on %s windows%s",
        len(records),
        f"{sum(records.values()):,}",
        f"; {only_tested} more are only tested" if only_tested else "",
    )


def _loss(state: State) -> float | None:
    losses = [cluster["loss"] for cluster in state.notes.get("clusters", ()) if "loss" in cluster]
    return statistics.fmean(losses) if losses else None


def _progress(number: int, rounds: int, phase: str, loss: float | None, sent: int, seconds: float) -> str:
    parts = [f"round {number:>{len(str(rounds))}}/{rounds}", f"{phase:<8}"]
    parts += [] if loss is None else [f"loss {loss:.4f}"]
    return "  ".join([*parts, f"{sent / 2**20:7.2f} MB so far", f"{seconds:.2f} s"])
