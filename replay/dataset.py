"""A data set in memory: a task and one shard per device."""

from dataclasses import dataclass, field

from replay.pool import Pool
from replay.shard import Shard
from replay.task import Task


@dataclass(frozen=True, eq=False)
class Dataset:
    task: Task
    shards: list[Shard]
    dropped: dict[str, int] = field(default_factory=dict)  # reason -> records
    reserved: list[Shard] = field(default_factory=list)  # subjects that are on no device: see `Task`
    pools: list[Pool] = field(default_factory=list)  # the coordinator's own, if a run's recipe needs them

    @property
    def synthetic(self) -> bool:
        return any(shard.synthetic for shard in self.shards)

    @property
    def description(self) -> str:
        return "; ".join(dict.fromkeys(shard.source or self.task.name for shard in self.shards))


def numbered_names(prefix: str, count: int) -> list[str]:
    """Names from 1 up, padded so that a text sort is also the numeric one."""
    width = max(2, len(str(count)))
    return [f"{prefix}{number:0{width}}" for number in range(1, count + 1)]
