"""The built-in strategies, and a user's own."""

from collections.abc import Sequence

from coordinator.recipe import Recipe
from coordinator.strategies.base import Strategy
from coordinator.strategies.ca_afp import CaAfp
from coordinator.strategies.clusterfl import ClusterFl
from coordinator.strategies.efficientfl import EfficientFl
from coordinator.strategies.fedavg import FedAvg
from coordinator.strategies.fedsnip import FedSnip
from coordinator.strategies.scaffold import Scaffold
from export.user_code import load_object
from replay.pool import Pool
from sparsefleet.errors import UsageError

STRATEGIES: dict[str, type[Strategy]] = {
    "fedavg": FedAvg,
    "ca-afp": CaAfp,
    "scaffold": Scaffold,
    "clusterfl": ClusterFl,
    "fedsnip": FedSnip,
    "efficientfl": EfficientFl,
}


def strategy_of(recipe: Recipe, pools: Sequence[Pool]) -> type[Strategy]:
    """`pools` are the coordinator's own records, if the recipe uses any."""
    spec = recipe.strategy
    found = load_object(spec) if ".py" in spec else STRATEGIES.get(spec)
    if not (isinstance(found, type) and issubclass(found, Strategy)):
        raise UsageError(
            f"strategy {spec!r} is neither one of {', '.join(STRATEGIES)}, "
            "nor FILE.py:NAME with a subclass of sparsefleet.Strategy"
        )
    return found.holding(pools) if pools and issubclass(found, FedAvg) else found
