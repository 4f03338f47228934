"""The Ray driver is a child process, so that the cluster drops its work as soon as it is killed.

The caller's own process is spared Ray's signal handlers, its noise, and its exit when a head dies.
"""

import contextlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from coordinator.errors import RunError
from sparsefleet import children
from sparsefleet.errors import USER_ERRORS

Tell = Callable[[object], None]

# Of the driver, and of every process that it starts on a node.
ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0", "OPENBLAS_NUM_THREADS": "1"}


@contextlib.contextmanager
def ray_driver(module: str, order: object) -> Iterator[Callable[[], Any]]:
    """Calls the module's `work(order, tell)`. The result waits for the next thing that it tells."""
    with children.child(__name__, module) as process:
        assert process.stdin

        def hear() -> Any:
            assert process.stdout
            try:
                told = pickle.load(process.stdout)
            except (EOFError, ValueError, pickle.UnpicklingError):
                raise RunError(
                    f"the Ray driver ended with status {process.wait()}: is the cluster's head still up?"
                ) from None
            if isinstance(told, Exception):
                raise told
            return told

        with contextlib.suppress(BrokenPipeError):
            pickle.dump(order, process.stdin)
            process.stdin.flush()
        yield hear


def _main() -> None:
    """Any thread may tell. An error that ends a thread is raised in the parent."""
    os.environ.update(ENVIRONMENT)
    to_parent, lock = os.fdopen(os.dup(sys.stdout.fileno()), "wb"), threading.Lock()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Ray prints there
    from_parent = os.fdopen(os.dup(sys.stdin.fileno()), "rb")

    def tell(message: object) -> None:
        with lock, contextlib.suppress(BrokenPipeError):
            pickle.dump(message, to_parent)
            to_parent.flush()

    def crash(failure: threading.ExceptHookArgs) -> None:
        if isinstance(failure.exc_value, USER_ERRORS):
            tell(failure.exc_value)
        else:
            threading.__excepthook__(failure)
            tell(RunError(f"the Ray driver failed with {failure.exc_type.__name__}"))

    def work(order: object) -> None:
        import_module(sys.argv[1]).work(order, tell)

    threading.excepthook = crash
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # the parent is gone already
        threading.Thread(target=work, args=[pickle.load(from_parent)], daemon=True).start()
        from_parent.read()
    os._exit(0)


if __name__ == "__main__":
    _main()
