"""The actor that holds some devices on a node."""

import hashlib
import logging

import ray

from edge_client.device import Device
from replay.shard import Shard
from sparsefleet import software
from sparsefleet.cluster.files import Files, read_folder, scratch, write_folder
from sparsefleet.worker import simulated_device
from wire.messages import Answer, Request


class Host:
    def __init__(self) -> None:
        logging.getLogger("sparsefleet.device").disabled = True
        self._devices: dict[str, Device] = {}
        self._digests: dict[str, dict[str, bytes]] = {}  # of the files that the driver has, by device

    def node(self, wanted: software.Software) -> str:
        """The node may have joined the cluster since that was checked."""
        address: str = ray.util.get_node_ip_address()
        software.require(wanted, address)
        return address

    def take(self, packed: bytes, state: Files) -> None:
        shard = Shard.from_bytes(packed)
        write_folder(scratch() / shard.name, state)
        self._devices[shard.name] = simulated_device(shard, scratch())
        self._changes(shard.name)

    def answer(self, device: str, session: int, exchange: int, request: Request) -> tuple[Answer, Files]:
        return self._devices[device].answer(session, exchange, request), self._changes(device)

    def _changes(self, device: str) -> Files:
        """By content: a database changes in place, within one tick of the clock."""
        files, before = read_folder(scratch() / device), self._digests.get(device, {})
        now = self._digests[device] = {name: hashlib.sha256(data).digest() for name, data in files.items()}
        return {name: files.get(name) for name in now | before if now.get(name) != before.get(name)}
