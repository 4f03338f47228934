"""What passes between a simulation and its Ray driver."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from coordinator.errors import RunError
from replay.shard import Shard
from wire.address import Address


class Hosting(NamedTuple):
    cluster: str
    wait_seconds: float  # for a free CPU
    workers: int | None
    broker: Address
    states: Path
    shards: Sequence[Shard]


class WorkerLost(RunError):
    """A process on the cluster has gone, or its whole node."""
