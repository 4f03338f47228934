"""The Ray driver of a simulation. It holds each device's connection, and has a node do the device's work.

So no node needs to reach the broker, and no device falls silent while Ray finds out that its node is dead.
"""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from coordinator.errors import RunError
from edge_client.agent import Agent
from edge_client.device import Device
from edge_client.state import StateFolder
from replay.shard import Shard
from sparsefleet import software
from sparsefleet.cluster.driver import Tell
from sparsefleet.cluster.files import read_folder, write_folder
from sparsefleet.cluster.host import Host
from sparsefleet.cluster.joining import fetch, join
from sparsefleet.cluster.orders import Hosting, WorkerLost
from wire.messages import Answer, Request
from wire.mqtt import MqttNetwork

_FIRST_WORKER_SECONDS, _OTHER_WORKERS_SECONDS = 120, 20
_PATIENCE_SECONDS = 60


class _Worker:
    def __init__(self, actor: Any, node: str) -> None:
        self._actor, self.node = actor, node

    def call(self, method: str, *arguments: object) -> Any:
        try:
            return fetch(getattr(self._actor, method).remote(*arguments))
        except RayTaskError:
            raise
        except RayError:  # also when a large answer was lost with its node
            raise WorkerLost(f"lost a device worker on Ray node {self.node}") from None


class _RemoteDevice(Device):
    def __init__(self, shard: Shard, folder: Path, worker: _Worker) -> None:
        super().__init__(shard.name, lambda task, name: shard, StateFolder(folder), simulated=True)
        self._folder, self._worker = folder, worker
        worker.call("take", shard.to_bytes(), read_folder(folder))

    def answer(self, session: int, exchange: int, request: Request) -> Answer:
        """What the device wrote is in the run's folder before the coordinator can commit the answer."""
        answer, changes = self._worker.call("answer", self.name, session, exchange, request)
        write_folder(self._folder, changes)
        return cast(Answer, answer)


def work(hosting: Hosting, tell: Tell) -> None:
    logging.getLogger("sparsefleet.device").disabled = True
    wanted = software.installed()
    free = join(hosting.cluster, wanted, hosting.workers_before)
    workers = _started(min(hosting.workers or free, free, len(hosting.shards)), wanted)
    tell([worker.node for worker in workers])
    for first, worker in enumerate(workers):
        shards = hosting.shards[first :: len(workers)]
        threading.Thread(target=_relay, args=(hosting, shards, worker), daemon=True).start()


def _started(count: int, wanted: software.Software) -> list[_Worker]:
    """Those that come up in time: another job may take a CPU first, or a node may be dying."""
    host = ray.remote(num_cpus=1)(Host)
    actors: list[Any] = [host.remote() for _ in range(count)]
    nodes = [actor.node.remote(wanted) for actor in actors]
    ray.wait(nodes, timeout=_FIRST_WORKER_SECONDS)
    ready = set(ray.wait(nodes, num_returns=count, timeout=_OTHER_WORKERS_SECONDS)[0])
    workers = []
    for actor, node in zip(actors, nodes, strict=True):
        try:
            if node in ready:
                workers.append(_Worker(actor, fetch(node)))
            else:
                ray.kill(actor)
        except RayActorError:
            continue
    if not workers:
        raise RunError("no device worker started on the Ray cluster; its logs may say why")
    return workers


def _relay(hosting: Hosting, shards: Sequence[Shard], worker: _Worker) -> None:
    network = MqttNetwork(hosting.broker, _PATIENCE_SECONDS)
    for shard in shards:
        Agent(_RemoteDevice(shard, hosting.states / shard.name, worker), network, hosting.broker.topics)
    network.start()
    while True:
        network.work(None)
