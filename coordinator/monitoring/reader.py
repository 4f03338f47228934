"""Follows a run's folder, finished or under way, and makes pictures of it."""

import copy
import itertools
import os
from collections import Counter
from pathlib import Path

import msgspec

from coordinator import report
from coordinator.budget import Fit
from coordinator.monitoring import views
from coordinator.monitoring.notes import History
from coordinator.monitoring.scored import Scored
from coordinator.monitoring.status import LiveFolder, Status
from coordinator.monitoring.totals import Totals, note_contacts
from coordinator.store import FILE_NAME, Enrolment, Store, open_store

_ENTRIES_AT_ONCE = 5000


class RunReader:
    def __init__(self, folder: Path) -> None:
        self.folder, self.live = folder, LiveFolder(folder)
        self._start_over(None)

    def _start_over(self, identity: object) -> None:
        self._identity = identity
        self._totals, self._history = Totals(), History()
        self._clusters: list[views.Cluster] = []
        self._scored: Scored | None = None

    def stamp(self) -> object:
        """Changes whenever the picture may have, at the cost of a few system calls."""
        names = FILE_NAME, f"{FILE_NAME}-wal", report.FILE_NAME
        files = [*(self.folder / name for name in names), self.live.status_file]
        return [_stamp(file) for file in files], self.live.is_held(), self.live.wish()

    def whole(self) -> views.Picture:
        while (picture := self.look()).run.catching_up is not None:
            pass
        return picture

    def look(self) -> views.Picture:
        """Reads on for a bounded time. The store is open only meanwhile, so its log can be folded up."""
        # In this order: a coordinator writes the store, then its last status, and then lets go.
        is_live, status = self.live.is_held(), self.live.read()
        with open_store(self.folder) as store:
            setup, finished = store.setup(), bool(store.fact("dismissed", bool))
            if setup.run != self._identity:  # it was started afresh, or extended
                self._start_over(setup.run)
            last_round = store.last_round()
            caught_up, devices = self._read_ledger(store, last_round, finished)
            if caught_up:
                self._read_rounds(store, last_round)
            enrolled = store.fact("devices", dict[str, Enrolment]) or {}
            self._scored = self._scored or (Scored.read(self.folder, setup.run) if finished else None)
            _add_facts(devices, store, enrolled, self._scored)
            share_read = None if caught_up else self._totals.last_exchange / store.last_exchange()
            versions = store.fact("versions", dict[str, str]) or {}
            fit = store.fact("fit", Fit)
        state = self._state(status, is_live, finished)
        status, is_live = status or Status(), is_live and state not in ("finished", "stopped", "failed")
        _add_attendance(devices, status, is_live, self._scored)
        rounds, windows = self._history.rounds, "validation" if setup.recipe.validation else "test"
        run = views.Run(
            id=setup.run,
            name=name_of(Path(self.folder.resolve().name)),
            state=state,
            live=is_live,
            error=status.error if state == "failed" else "",
            phase=rounds[-1].phase if rounds else "",
            rounds=setup.recipe.rounds,
            rounds_asked=fit.asked_rounds
            if fit and fit.rounds == setup.recipe.rounds
            else setup.recipe.rounds,
            rounds_completed=last_round or 0,
            seconds_left=status.seconds_left if state in ("training", "pausing", "paused") else None,
            devices_wanted=status.wanted or len(enrolled),
            devices_asked=status.asked if is_live else 0,
            device_states=dict(Counter(device.state for device in devices.values())),
            accuracy=next((one.accuracy for one in reversed(rounds) if one.accuracy), None),
            result=self._scored.result() if self._scored else None,
            sparsity=self._scored.sparsity if self._scored else _sparsity(self._clusters),
            measured_bytes=self._totals.measured.total(),
            formula_bytes=self._totals.formula.total(),
            catching_up=share_read,
            warnings=[views.Notice(time=time, text=text) for time, text in status.warnings],
            data=setup.data,
            synthetic=setup.synthetic,
            scored_on=self._scored.scored_on if self._scored else f"{windows} windows",
            labels=list(setup.task.labels),
            recipe_name=setup.recipe_name,
            recipe=msgspec.to_builtins(setup.recipe),
            versions=versions,
        )
        return views.Picture(
            run=run,
            rounds=list(rounds),
            devices=[devices[name] for name in sorted(devices)],
            ledger=self._totals.lines(),
            clusters=self._clusters,
        )

    def _read_ledger(
        self, store: Store, last_round: int | None, finished: bool
    ) -> tuple[bool, dict[str, views.Device]]:
        """The entries of a round under way may yet change, so they tell of devices but are not booked."""
        entries = store.entries(after=self._totals.last_exchange)
        first = list(itertools.islice(entries, _ENTRIES_AT_ONCE))
        settled_up_to = -1 if last_round is None else last_round
        settled = list(itertools.takewhile(lambda entry: finished or entry.round <= settled_up_to, first))
        caught_up = len(settled) < _ENTRIES_AT_ONCE
        under_way = [*first[len(settled) :], *entries] if caught_up else []
        self._totals.take(store, settled)
        devices = {name: copy.copy(device) for name, device in self._totals.devices.items()}
        note_contacts(devices, under_way)
        return caught_up, devices

    def _read_rounds(self, store: Store, last_round: int | None) -> None:
        known = len(self._history.rounds)
        if last_round is not None and (last_round > known or not self._clusters):
            for stored in store.rounds(after=known)[: last_round - known]:
                self._history.take(stored, self._totals)
            self._clusters = self._history.clusters(store.state().models)

    def _state(self, status: Status | None, is_live: bool, finished: bool) -> views.RunState:
        if finished:
            return "finished"
        stage = status.stage if status else "gathering"
        if stage in ("stopped", "failed"):
            return stage
        if not is_live:
            return "interrupted"
        wish = self.live.wish()
        if wish == "run":
            return "training" if stage == "paused" else stage
        return "stopping" if wish == "stop" else "pausing" if stage in ("gathering", "training") else stage


def name_of(folder: Path) -> str:
    """A file name may hold bytes that JSON cannot."""
    return os.fsencode(folder).decode(errors="replace")


def _add_facts(
    devices: dict[str, views.Device], store: Store, enrolled: dict[str, Enrolment], scored: Scored | None
) -> None:
    cluster_of = store.fact("cluster_of", dict[str, int]) or {}
    flagged = store.fact("flagged", dict[str, str]) or {}
    for name, own in enrolled.items():
        device = devices.setdefault(name, views.Device(name=name))
        device.board, device.train_records = own.board, own.train_records
        device.test_records = own.test_records
        device.cluster, device.flagged = cluster_of.get(name), flagged.get(name, "")
        if scored and (final := scored.devices.get(name)):
            device.accuracy = final.accuracy
            device.cluster = final.cluster if cluster_of else None


def _add_attendance(
    devices: dict[str, views.Device], status: Status, is_live: bool, scored: Scored | None
) -> None:
    for name, seen in status.devices.items():
        device = devices.setdefault(name, views.Device(name=name))
        # Without a coordinator nobody can tell who is there now, only who had gone before.
        device.state = seen.state if is_live or seen.state in ("offline", "missing", "spent") else "unknown"
        device.last_contact = seen.heard_at or device.last_contact
        if seen.train_records is not None:
            device.board, device.train_records = seen.board, seen.train_records
            device.test_records = seen.test_records
    if scored:
        for name, device in devices.items():
            device.state = scored.state_of(name)


def _sparsity(clusters: list[views.Cluster]) -> float | None:
    layers = [layer for cluster in clusters for layer in cluster.layers]
    weights = sum(layer.weights for layer in layers)
    return sum(layer.sparsity * layer.weights for layer in layers) / weights if weights else None


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        found = file.stat()
    except OSError:
        return None
    return (found.st_mtime_ns, found.st_size) if found.st_size else None  # a reader leaves an empty log
