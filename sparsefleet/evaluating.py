"""Starts an evaluation: of real boards, or of a simulation's devices."""

import contextlib
import logging
import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec

from coordinator import evaluation, run_folder
from coordinator.evaluation import Contender, Evaluation
from coordinator.history import history_including
from coordinator.roster import Expected
from coordinator.run import is_scored
from coordinator.store import Enrolment, Setup, open_store
from learn.scaler import Scaler
from replay.builtin_tasks import BUILTIN_TASKS
from replay.durable import write_atomically
from replay.sources import load_dataset
from sparsefleet import worker
from sparsefleet.connecting import Boards, switchboard_on
from sparsefleet.errors import UsageError, require_extra
from sparsefleet.launch import PathLike
from sparsefleet.run_data import partitioned
from sparsefleet.starting_model import new_model
from wire.address import Topics
from wire.memory import MemoryNetwork

log = logging.getLogger("sparsefleet")


def evaluate(
    *runs: PathLike,
    dataset: str | None = None,
    data: PathLike | None = None,
    devices: int | None = None,
    hold_out: int = 0,
    local_epochs: int = 100,
    wait_for: int | None = None,
    fleet: PathLike | None = None,
    broker: str | None = None,
    login: PathLike | None = None,
    insecure: bool = False,
    port: int = 1883,
) -> Evaluation:
    """Scores each run's shared and personal models, and local-only training, on the boards' test windows.

    With `data`, the devices of a simulated run are scored on this machine instead.
    """
    require_extra("coordinator")
    folders = [Path(run).expanduser() for run in runs]
    if data is not None and (len(folders) > 1 or dataset or fleet or broker):
        raise UsageError("--data scores the devices of one simulated run, with no --dataset, fleet or broker")
    last, contenders = _contenders(folders)
    dataset = dataset or last.recipe.dataset
    # In float32, since every run's model must be scored exactly as it is.
    recipe = msgspec.structs.replace(
        last.recipe, dataset=None if data else dataset, codec="float32", device_budget=0
    )
    described = f"{dataset or last.task.name}, held by the devices"
    with open_store(folders[-1]) as earlier:
        enrolled = earlier.fact("devices", dict[str, Enrolment]) or {}
    with contextlib.ExitStack() as stack:
        if data is None:
            boards, took_part = Boards(fleet, broker, login, insecure, port), list(enrolled)
            expected = boards.expected(wait_for or (None if fleet else len(took_part)), took_part)
            switchboard = boards.connect(stack, recipe, expected)
        else:
            loaded = load_dataset(
                os.fspath(data),
                task=last.task.name if last.task.name in BUILTIN_TASKS else None,
                devices=devices,
                hold_out=hold_out,
                seed=recipe.seed,
            )
            loaded = partitioned(replace(loaded, task=last.task), recipe)
            dealt = {shard.name: shard.evaluation_only for shard in loaded.shards}
            if dealt != {device: not own.train_records for device, own in enrolled.items()}:
                raise UsageError(
                    "this data is not dealt as the run's was: give the same --devices and --hold-out"
                )
            described, network = loaded.description, MemoryNetwork()
            worker.host(loaded.shards, folders[-1] / "devices", network, Topics())
            expected = Expected(len(loaded.shards), [shard.name for shard in loaded.shards], simulated=True)
            switchboard = switchboard_on(network, Topics(), recipe)
        out = next(path for n in count(1) if not (path := folders[-1] / "evaluations" / str(n)).exists())
        setup = msgspec.structs.replace(last, run=secrets.token_hex(4), recipe=recipe, data=described)
        store = stack.enter_context(run_folder.claim(out, setup, resume=False))
        own_scaler = Scaler.own(len(last.task.channels))
        untrained = new_model(recipe, last.task).with_scaler(own_scaler)
        alone = recipe.tuning(local_epochs)
        result = evaluation.evaluate(store, switchboard, expected, contenders, untrained, alone)
    write_atomically(out / "evaluation.json", msgspec.json.format(msgspec.json.encode(result), indent=1))
    log.info("saved in %s", out)
    return result


def _contenders(folders: Sequence[Path]) -> tuple[Setup, dict[str, Contender]]:
    setups, contenders = [], {}
    names_differ = len({folder.resolve().name for folder in folders}) == len(folders)
    for folder in folders:
        with open_store(folder) as store:
            if not is_scored(store):
                raise UsageError(f"the run in {folder} has not finished: continue it with --resume")
            setups.append(store.setup())
            name = folder.resolve().name if names_differ else str(folder)
            contenders[name] = Contender(setups[-1].run, store.state(), history_including(store))
    # With another split or seed, one run's test windows could be another's training windows.
    protocols = {
        (one.task, one.recipe.split, one.recipe.validation, one.recipe.seed if one.task.shuffle else 0)
        for one in setups
    }
    if len(protocols) != 1:
        raise UsageError("only runs of one task, split and validation setting can be scored side by side")
    return setups[-1], contenders
