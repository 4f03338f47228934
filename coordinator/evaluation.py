"""Scores finished runs' models across the fleet, on data that the boards hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from coordinator.errors import RunError
from coordinator.exchanges import Exchanges
from coordinator.fleet import Fleet
from coordinator.history import History, tested_on_old_windows
from coordinator.roster import Expected, Roster
from coordinator.run import welcome_to
from coordinator.store import Store
from coordinator.strategies.base import State
from coordinator.strategies.queries import Query, ask, drive, together
from coordinator.switchboard import Switchboard
from learn import metrics
from learn.layout import Labels
from learn.model import Model
from wire.tasks import DeviceTask, Evaluate, TrainAlone, Training

FORMAT_VERSION = 1
LOCAL = "local only"


@dataclass(frozen=True)
class Contender:
    run: str  # its id, by which the boards know their personal models
    state: State
    history: History


class Column(msgspec.Struct):
    by_device: dict[str, float]
    accuracy: metrics.Accuracy | None  # over the devices that every column has, so that columns compare


class Evaluation(msgspec.Struct, kw_only=True):
    format: int = FORMAT_VERSION
    data: str
    test_records: dict[str, int]
    columns: dict[str, Column]


def evaluate(
    store: Store,
    switchboard: Switchboard,
    expected: Expected,
    contenders: Mapping[str, Contender],
    untrained: Model,
    alone: Training,
) -> Evaluation:
    """`untrained` is what each board trains `alone`, on its training windows, as the baseline."""
    setup, exchanges = store.setup(), Exchanges(switchboard, store)
    roster = Roster(switchboard, exchanges, welcome_to(setup), {})
    fleet = Fleet(exchanges, roster, setup.recipe, len(setup.task.channels))
    roster.gather(expected)
    for name, contender in contenders.items():
        if unfair := tested_on_old_windows(contender.history, roster.enrolled):
            roster.dismiss()
            raise RunError(
                f"the data of {', '.join(unfair)} mixes new files with ones that {name} trained on, so its "
                "test windows may not be new: evaluate on a data set of new files only"
            )
    fleet.begin_round(0)
    records = {
        device: own.test_records for device, own in sorted(roster.enrolled.items()) if own.test_records
    }

    def scored(task: DeviceTask, state: State, devices: Sequence[str]) -> dict[str, Labels]:
        queries = (
            Query(task, [model], members, each=True, optional=True)
            for model, members in zip(state.models, state.members(devices), strict=True)
        )
        return {
            device: np.reshape(own.counts[:-1], (len(setup.task.labels), -1))
            for answers in drive(together(map(ask, queries)), fleet.ask)
            for device, own in answers.each.items()
        }

    confusions = {}
    for name, contender in contenders.items():
        confusions[f"{name} shared"] = scored(Evaluate(), contender.state, list(records))
        confusions[f"{name} personal"] = scored(Evaluate(contender.run), contender.state, list(records))
    trainers = [device for device in records if roster.enrolled[device].train_records]
    confusions[LOCAL] = scored(TrainAlone(alone), State([untrained]), trainers)
    roster.dismiss()

    in_all = [device for device in records if all(device in own for own in confusions.values() if own)]
    columns = {
        name: Column(
            {device: metrics.accuracy(own[device]) for device in sorted(own)},
            metrics.summarise([own[device] for device in in_all]) if own and in_all else None,
        )
        for name, own in confusions.items()
    }
    return Evaluation(data=setup.data, test_records=records, columns=columns)
