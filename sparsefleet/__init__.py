"""Federated learning on small boards. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coordinator.audit import audit as audit
    from coordinator.monitoring.monitor import Stopped as Stopped
    from coordinator.recipe import Recipe as Recipe
    from coordinator.report import Report as Report
    from coordinator.strategies.base import State as State
    from coordinator.strategies.base import Strategy as Strategy
    from coordinator.strategies.queries import Answers as Answers
    from coordinator.strategies.queries import Query as Query
    from coordinator.strategies.queries import ask as ask
    from coordinator.strategies.queries import together as together
    from learn.mask import Mask as Mask
    from learn.model import Model as Model
    from sparsefleet.dashboard import Dashboard as Dashboard
    from sparsefleet.evaluating import evaluate as evaluate
    from sparsefleet.exporting import export as export
    from sparsefleet.planning.plan import plan as plan
    from sparsefleet.replaying import replay as replay
    from sparsefleet.reporting import report as report
    from sparsefleet.reporting import tables as tables
    from sparsefleet.reproduce.sweeping import sweep as sweep
    from sparsefleet.runs import coordinate as coordinate
    from sparsefleet.runs import simulate as simulate
    from sparsefleet.serving import serve as serve
    from wire import tasks as tasks

# Imported on first use, so that the command line starts at once and a board loads only what it needs.
_HOMES = {
    "audit": "coordinator.audit",
    "Stopped": "coordinator.monitoring.monitor",
    "Recipe": "coordinator.recipe",
    "Report": "coordinator.report",
    "State": "coordinator.strategies.base",
    "Strategy": "coordinator.strategies.base",
    "Answers": "coordinator.strategies.queries",
    "Query": "coordinator.strategies.queries",
    "ask": "coordinator.strategies.queries",
    "together": "coordinator.strategies.queries",
    "Mask": "learn.mask",
    "Model": "learn.model",
    "Dashboard": "sparsefleet.dashboard",
    "evaluate": "sparsefleet.evaluating",
    "export": "sparsefleet.exporting",
    "plan": "sparsefleet.planning.plan",
    "replay": "sparsefleet.replaying",
    "report": "sparsefleet.reporting",
    "tables": "sparsefleet.reporting",
    "sweep": "sparsefleet.reproduce.sweeping",
    "coordinate": "sparsefleet.runs",
    "simulate": "sparsefleet.runs",
    "serve": "sparsefleet.serving",
}


def __getattr__(name: str) -> Any:
    if name == "tasks":
        return import_module("wire.tasks")
    if name not in _HOMES:
        raise AttributeError(f"module 'sparsefleet' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
