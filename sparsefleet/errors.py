"""Errors whose message is meant for the user."""

from importlib.util import find_spec

from coordinator.errors import RunError
from export.errors import ModelError
from learn.errors import LearnError
from replay.errors import DataError
from wire.errors import LinkError, ProtocolError


class UsageError(Exception):
    """A recipe, an option or the install is not right."""


# What the command line prints as one line. Anything else is a fault of ours, and shows its traceback.
USER_ERRORS = (UsageError, DataError, LearnError, LinkError, ModelError, ProtocolError, RunError, OSError)

_MODULES_OF_EXTRA = {
    "coordinator": ("amqtt", "fastapi", "plotly", "prometheus_client", "rich", "scipy", "torch", "uvicorn"),
    "data": ("pandas",),
    "tflite": ("ai_edge_litert",),
}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _MODULES_OF_EXTRA[extra]))


def require_extra(extra: str) -> None:
    if not has_extra(extra):
        raise UsageError(
            f'this needs the {extra} extra: in the sparsefleet folder, run pip install ".[{extra}]"'
        )
