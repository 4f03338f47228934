"""Starts runs: with simulated devices, or for real ones."""

import contextlib
import logging
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from coordinator import run, run_folder
from coordinator.accelerator import using
from coordinator.monitoring.monitor import OnStatus
from coordinator.report import Report
from coordinator.roster import Expected
from coordinator.strategies.base import Strategy
from replay.dataset import Dataset
from replay.shard import Shard
from replay.sources import GENERATED
from sparsefleet import children, worker
from sparsefleet.accelerating import Kind, Placement, place, settled
from sparsefleet.cluster.address import check_address
from sparsefleet.cluster.simulation import RaySimulation
from sparsefleet.connecting import Boards, given_broker, start_broker, switchboard_on
from sparsefleet.dashboard import Dashboard, as_dashboard, watched
from sparsefleet.device_threads import shared_tokens
from sparsefleet.errors import UsageError
from sparsefleet.launch import Launch, PathLike, Settings
from wire.address import Address, Topics
from wire.memory import MemoryNetwork
from wire.network import Network

log = logging.getLogger("sparsefleet")


def simulate(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    settings: Settings | None = None,
    strategy: type[Strategy] | None = None,
    task: PathLike | None = None,
    devices: int | None = None,
    hold_out: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    link: Literal["mqtt", "memory"] = "mqtt",
    broker: str | None = None,
    login: PathLike | None = None,
    insecure: bool = False,
    port: int = 0,
    accelerator: Kind | None = None,
    resume: bool = False,
    http: str | Dashboard | None = None,
    on_status: OnStatus | None = None,
) -> Report:
    """Runs the real coordinator and real edge clients on this machine, or the latter on a `ray` cluster."""
    if link not in ("mqtt", "memory") or (link == "memory" and (broker or port or workers or ray)):
        raise UsageError("the link is mqtt or memory, and memory has no broker, port, workers or ray")
    launch = Launch(out, recipe, settings, strategy, resume)
    dashboard = as_dashboard(http, insecure)
    given = given_broker(broker, login, insecure)
    launch.recipe_for(None)  # a mistake in it should show before anything starts
    if ray is not None:
        check_address(ray)
    accelerator = settled(accelerator, on_ray=bool(ray))
    with contextlib.ExitStack() as stack:
        # It starts while the data loads.
        connect = start_broker(stack, given, port) if link == "mqtt" and not ray else None
        if isinstance(data, Dataset):
            dataset = launch.prepare(data)
        else:
            dataset = launch.load_data(data, task, devices, hold_out)
        log.info("%s", dataset.description)
        store = stack.enter_context(launch.claim(dataset.task, dataset.description, dataset.synthetic))
        if not run.is_finished(store):
            monitor = stack.enter_context(watched(launch.folder, dashboard, on_status))
            names = [shard.name for shard in dataset.shards]
            states = launch.folder.resolve() / "devices"
            expected = Expected(len(names), names, simulated=True)
            trainers = sum(not shard.evaluation_only for shard in dataset.shards)
            placement = place(accelerator, store, trainers)
            stack.enter_context(using(placement.open()))
            # Topics of its own keep a simulation away from other runs and real boards on a shared broker.
            own_prefix = secrets.token_hex(3) if broker else None
            if ray:
                RaySimulation(ray, workers, given, port, own_prefix).train(
                    dataset.shards, states, store, lambda board: launch.train(store, board, expected, monitor)
                )
                return run.write_report(store, launch.folder)
            if connect is None:
                network: Network = MemoryNetwork()
                worker.host(dataset.shards, states, network, Topics(), placement.open())
                switchboard = switchboard_on(network, Topics(), store.setup().recipe)
            else:
                network, address = connect(own_prefix)
                switchboard = switchboard_on(network, address.topics, store.setup().recipe)
                _start_workers(stack, dataset.shards, workers, states, network, address, placement)
            del dataset
            launch.train(store, switchboard, expected, monitor)
        return run.write_report(store, launch.folder)


def coordinate(
    task: PathLike,
    out: PathLike,
    *,
    wait_for: int | None = None,
    fleet: PathLike | None = None,
    recipe: PathLike | None = None,
    settings: Settings | None = None,
    strategy: type[Strategy] | None = None,
    broker: str | None = None,
    login: PathLike | None = None,
    insecure: bool = False,
    port: int = 1883,
    accelerator: Kind | None = None,
    resume: bool = False,
    http: str | Dashboard | None = None,
    on_status: OnStatus | None = None,
) -> Report:
    """Runs the coordinator for devices that connect by themselves. `wait_for` defaults to all of `fleet`."""
    launch = Launch(out, recipe, settings, strategy, resume)
    dashboard = as_dashboard(http, insecure)
    accelerator = settled(accelerator)
    loaded = launch.load_task(task)
    launch.prepare_for_boards(loaded)
    boards = Boards(fleet, broker, login, insecure, port)
    # Beside a task file from `data split` lie the shards, which tell who is expected.
    shards = [shard.stem for shard in Path(task).parent.glob("*.shard")] if Path(task).is_file() else []
    expected = boards.expected(wait_for, shards)
    if resume and not boards.access and run_folder.was_started_with_a_fleet(launch.folder):
        raise UsageError("this run was started with --fleet: give that to resume it")
    with contextlib.ExitStack() as stack:
        described = f"{launch.recipe_for(loaded).dataset or loaded.name}, held by the devices"
        store = stack.enter_context(launch.claim(loaded, described, synthetic=loaded.name in GENERATED))
        if not run.is_finished(store):
            monitor = stack.enter_context(watched(launch.folder, dashboard, on_status, boards.access))
            stack.enter_context(using(place(accelerator, store, simulated_devices=0).open()))
            if boards.access:
                store.set_facts(fleet=boards.access.folder.current().name)
            launch.train(store, boards.connect(stack, store.setup().recipe, expected), expected, monitor)
        return run.write_report(store, launch.folder)


def _start_workers(
    stack: contextlib.ExitStack,
    shards: Sequence[Shard],
    workers: int | None,
    states: Path,
    network: Network,
    address: Address,
    placement: Placement,
) -> None:
    count = min(workers or placement.workers, len(shards))
    tokens = stack.enter_context(shared_tokens(count))
    for first in range(count):
        process = stack.enter_context(children.child("sparsefleet.worker", inherits=tokens))
        own = [shard.to_bytes() for shard in shards[first::count]]
        hosting = worker.Hosting(address, str(states), own, placement, tokens)
        children.watch(process, "a device worker", network, hosting.to_input())
