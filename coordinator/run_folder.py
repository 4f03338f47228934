"""Claims a folder for a run, without ever overwriting another."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from coordinator import report
from coordinator.budget import Fit, require_room_to_extend
from coordinator.errors import NoRun, RunError
from coordinator.history import history_including
from coordinator.recipe import PATIENCE_KEYS
from coordinator.store import Enrolment, Setup, Store, open_store
from replay.folder_lock import exclusive


def stored_setup(folder: Path, *, resume: bool) -> Setup | None:
    """With `resume`, what the run in the folder was started with."""
    setup, trained = None, False
    with contextlib.suppress(NoRun), open_store(folder) as store:
        setup, trained = store.fact("setup", Setup), _has_trained(store)
    if not trained and (folder / report.FILE_NAME).exists():
        raise RunError(f"{folder} holds a {report.FILE_NAME} but no run to continue: choose another --out")
    if trained and not resume:
        raise RunError(f"{folder} already holds a run: pass --resume to continue it, or choose another --out")
    return setup if resume else None


def was_started_with_a_fleet(folder: Path) -> bool:
    with contextlib.suppress(NoRun), open_store(folder) as store:
        return store.fact("fleet", str) is not None
    return False


def _has_trained(store: Store) -> bool:
    """A start that failed before any training must not block the next try."""
    return bool(store.last_round()) or store.fact("scores", object) is not None


@contextlib.contextmanager
def claim(folder: Path, setup: Setup, *, resume: bool) -> Iterator[Store]:
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder, "coordinator"):
        stored = stored_setup(folder, resume=resume)
        with open_store(folder, write=True) as store:
            # A start that is merely tried again keeps its ledger.
            if stored and (_has_trained(store) or (stored.recipe, stored.task) == (setup.recipe, setup.task)):
                setup = _continued(store, stored, setup, folder)
            else:
                store.clear()
            store.set_facts(setup=setup)
            yield store


def _continued(store: Store, stored: Setup, wanted: Setup, folder: Path) -> Setup:
    was, now = stored.recipe, wanted.recipe
    if (
        (fit := store.fact("fit", Fit))
        and now.rounds == fit.asked_rounds
        and now.device_budget == was.device_budget
    ):
        now = replace(now, rounds=was.rounds)
    # An extension can also be taken back, as far as it has not run.
    fewest = max(was.planned_rounds or was.rounds, store.last_round() or 0)
    extended = 0 < fewest <= now.rounds != was.rounds
    planned = was.planned_rounds or (was.rounds if extended else 0)
    comparable = replace(
        now, rounds=was.rounds if extended else now.rounds, planned_rounds=was.planned_rounds
    )
    _require_same(stored, replace(wanted, recipe=comparable), folder)
    setup = replace(stored, recipe=replace(now, planned_rounds=planned))
    if extended and store.fact("scores", object) is not None:
        require_room_to_extend(store, now.device_budget)
        # A new id, so that the boards keep their present personal models beside the next ones.
        setup = replace(setup, run=wanted.run)
        if (folder / report.FILE_NAME).exists():
            (folder / report.FILE_NAME).replace(folder / f"report-{was.rounds}-rounds.json")
        # The boards read their data anew, and may have recorded more.
        devices = store.fact("devices", dict[str, Enrolment]) or {}
        devices = {name: replace(enrolment, snapshot="") for name, enrolment in devices.items()}
        history = history_including(store)
        store.set_facts(setup=setup, scores=None, dismissed=None, devices=devices, history=history)
    return setup


def _require_same(stored: Setup, wanted: Setup, folder: Path) -> None:
    if stored.task != wanted.task:
        raise RunError(f"the run in {folder} is of another task ({stored.task.name}) than the one given")
    for key in stored.recipe.__struct_fields__:
        was, now = getattr(stored.recipe, key), getattr(wanted.recipe, key)
        if was != now and key not in (*PATIENCE_KEYS, "device_budget"):
            raise RunError(f"the run in {folder} was started with {key} = {was!r}, not {now!r}")
