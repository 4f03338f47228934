"""Keeps built-in networks once they are compiled, since torch takes seconds and 600 MB just to load."""

import contextlib
import hashlib
import platform
from collections.abc import Callable

from learn.errors import LearnError
from learn.model import Model
from replay.durable import write_atomically
from replay.fetch import cache_folder
from sparsefleet import software

_MOST_MODELS = 64
_MOST_WEIGHTS = 1_000_000


def cached_model(settings: object, build: Callable[[], Model]) -> Model:
    """`settings` and the installed code must be all that decides what `build` gives."""
    try:
        folder = cache_folder() / "models"
    except RuntimeError:  # a container's user may have no home at all
        return build()
    key = settings, software.installed("torch"), platform.machine()
    path = folder / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError, LearnError):  # not there, or damaged
        return Model.from_bytes(path.read_bytes())
    model = build()
    if model.mask.size <= _MOST_WEIGHTS:
        with contextlib.suppress(OSError):  # a service may have no home to write to
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(path, model.to_bytes())
            for old in sorted(folder.iterdir(), key=lambda one: one.stat().st_mtime)[:-_MOST_MODELS]:
                old.unlink()
    return model
