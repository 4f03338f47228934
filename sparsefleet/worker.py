"""Hosts simulated devices: the real edge client, each with its own connection.

Run as a child of `simulate`, which sends it a `Hosting` on standard input.
"""

import logging
import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec

from coordinator.accelerator import PROCESSOR, Accelerator, Queues
from coordinator.errors import RunError
from edge_client.agent import Agent
from edge_client.device import Device
from edge_client.state import StateFolder
from learn.learner import Learners
from replay.shard import Shard
from sparsefleet.accelerating import Placement
from sparsefleet.device_threads import DeviceThreads, Tokens
from wire.address import Address, Topics
from wire.errors import LinkError
from wire.mqtt import MqttNetwork
from wire.network import Network

_LENGTH_BYTES = 8
_PATIENCE_SECONDS = 60  # the coordinator has already reached the broker, but a thousand devices take time


class Hosting(msgspec.Struct):
    address: Address
    state: str
    shards: list[bytes]
    placement: Placement
    tokens: Tokens

    def to_input(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return len(body).to_bytes(_LENGTH_BYTES, "big") + body


def simulated_device(shard: Shard, state: Path, learners: Learners | None = None) -> Device:
    folder = StateFolder(state / shard.name)
    return Device(shard.name, lambda task, name: shard, folder, learners=learners, simulated=True)


def host(
    shards: Iterable[Shard],
    state: Path,
    network: Network,
    topics: Topics,
    on: Accelerator = PROCESSOR,
    queues: Queues | None = None,
) -> None:
    # The coordinator reports for the whole fleet.
    logging.getLogger("sparsefleet.device").disabled = True
    queues = queues or on.queues(network.defer)
    for shard in shards:
        Agent(simulated_device(shard, state, on.learner), network, topics, defer=queues())


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _main() -> None:
    length = int.from_bytes(sys.stdin.buffer.read(_LENGTH_BYTES), "big")
    body = sys.stdin.buffer.read(length)
    if not 0 < length == len(body):  # the parent is gone already
        return
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    hosting = msgspec.msgpack.decode(body, type=Hosting)
    network = MqttNetwork(hosting.address, _PATIENCE_SECONDS)
    shards, on = map(Shard.from_bytes, hosting.shards), hosting.placement.open()
    queues = DeviceThreads(hosting.tokens, network.fail).queue if on is PROCESSOR else None
    host(shards, Path(hosting.state), network, hosting.address.topics, on, queues)
    del body, hosting, shards
    network.start()
    try:
        while True:
            network.work(None)
    except (LinkError, RunError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _main()
