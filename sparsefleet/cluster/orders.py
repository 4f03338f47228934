"""What passes between a simulation and its Ray driver."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from coordinator.errors import RunError
from replay.shard import Shard
from wire.address import Address


class Hosting(NamedTuple):
    cluster: str
    workers: int | None
    workers_before: int  # until one was lost
    broker: Address
    states: Path
    shards: Sequence[Shard]


class WorkerLost(RunError):
    """A process on the cluster has gone, or its whole node."""
