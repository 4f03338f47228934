"""A simulation whose devices work on a Ray cluster, and which outlasts the loss of a worker."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from coordinator.errors import RunError
from coordinator.store import Store
from coordinator.switchboard import Switchboard
from replay.shard import Shard
from sparsefleet.cluster.driver import ray_driver
from sparsefleet.cluster.orders import Hosting, WorkerLost
from sparsefleet.connecting import start_broker, switchboard_on
from wire.address import Address
from wire.network import Network

log = logging.getLogger("sparsefleet.coordinator")

_MOST_LOSSES_IN_A_ROUND = 3


@dataclass(frozen=True)
class RaySimulation:
    cluster: str
    workers: int | None
    broker: Address | None
    port: int
    prefix: str | None

    def train(
        self, shards: Sequence[Shard], states: Path, store: Store, train: Callable[[Switchboard], None]
    ) -> None:
        """After a loss it goes on as `--resume` would. Going on with a quorum would change the model."""
        losses: Counter[int | None] = Counter()
        nodes: list[str] = []  # of each worker
        while True:
            with contextlib.ExitStack() as stack:
                network, address = start_broker(stack, self.broker, self.port)(self.prefix)
                switchboard = switchboard_on(network, address.topics, store.setup().recipe)
                hosting = Hosting(self.cluster, self.workers, len(nodes), address, states, shards)
                try:
                    hear = stack.enter_context(ray_driver("sparsefleet.cluster.relay", hosting))
                    nodes = hear()
                    log.info("Ray: %d device workers on %s", len(nodes), ", ".join(sorted(set(nodes))))
                    threading.Thread(target=_watch, args=(hear, network), daemon=True).start()
                    return train(switchboard)
                except WorkerLost as loss:
                    losses[store.last_round()] += 1
                    if losses[store.last_round()] == _MOST_LOSSES_IN_A_ROUND:
                        raise RunError(
                            f"{loss}, for the third time in one round: it may lack memory; "
                            "continue with --resume"
                        ) from None
                    log.warning("%s; placing the devices anew", loss)


def _watch(hear: Callable[[], object], network: Network) -> None:
    try:
        hear()
    except Exception as error:
        network.fail(error)
