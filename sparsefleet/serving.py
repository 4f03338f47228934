"""The dashboard's server. As a program it is a run's child, and ends when its standard input closes."""

import contextlib
import functools
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from coordinator.enrolment.access import FleetAccess
from coordinator.enrolment.folder import FleetFolder
from coordinator.errors import RunError
from coordinator.web.predictions import Predictions
from coordinator.web.watcher import Watcher
from sparsefleet.dashboard import LAST_LOOK_SECONDS, Dashboard, PathLike, Serving
from sparsefleet.errors import USER_ERRORS, require_extra

if TYPE_CHECKING:
    from coordinator.web.app import ModelFormat, Precision

log = logging.getLogger("sparsefleet")


def serve(run: PathLike, http: str | Dashboard | None = None, *, fleet: PathLike | None = None) -> None:
    """Serves a run, finished or under way, until Ctrl-C, with the predictions that `fleet`'s boards share."""
    require_extra("coordinator")
    dashboard = http if isinstance(http, Dashboard) else Dashboard(http) if http else Dashboard()
    access = None if fleet is None else FleetAccess(FleetFolder(fleet), insecure=dashboard.insecure)
    if access:
        access.address("dashboard")  # a wrong folder should show now
    serving = dashboard.serving(Path(run).expanduser(), access)
    watcher = Watcher(Path(run).expanduser())
    with serving.site.listen() as listener, served(serving, watcher, listener) as thread:
        log.info("%s", serving.site.announcement(listener.getsockname()[1]))
        thread.join()


@contextlib.contextmanager
def served(serving: Serving, watcher: Watcher, listener: socket.socket) -> Iterator[threading.Thread]:
    """In a thread, so that the program's own signal handlers stay."""
    import uvicorn

    from coordinator.web.app import make_app

    site, predictions = serving.site, _predictions(serving)
    app = make_app(watcher, site, functools.partial(_model_file, Path(serving.folder)), predictions)
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            ssl_certfile=site.certificate,
            ssl_keyfile=site.key,
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            log_level="error",  # an access log would hold the token
            access_log=False,
        )
    )
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    watcher.start()
    thread.start()
    try:
        yield thread
    finally:
        watcher.closed = server.should_exit = True
        thread.join(timeout=1)
        if predictions:
            predictions.close()


def _predictions(serving: Serving) -> Predictions | None:
    if given := serving.predictions:
        return Predictions(lambda: contextlib.nullcontext((given.broker, f"{given.topic}/+")), str(given))
    if serving.fleet:
        folder, broker, insecure = serving.fleet
        return Predictions(FleetAccess(FleetFolder(folder), broker, insecure).for_predictions, None)
    return None


def _model_file(run: Path, name: str, format: "ModelFormat", precision: "Precision") -> tuple[str, bytes]:
    from sparsefleet.exporting import model_file

    try:
        return model_file(run, name, format, precision)
    except USER_ERRORS as error:
        raise RunError(str(error)) from None


def _serve_for_the_parent() -> None:
    serving = msgspec.json.decode(sys.stdin.buffer.readline(), type=Serving)
    try:
        listener, watcher = serving.site.listen(), Watcher(Path(serving.folder))
    except RunError as error:
        print(error, flush=True)
        return
    print(listener.getsockname()[1], flush=True)  # the run need not wait for the web framework to load
    threading.Thread(target=_leave_with_the_parent, args=(watcher,), daemon=True).start()
    with served(serving, watcher, listener) as thread:
        thread.join()


def _leave_with_the_parent(watcher: Watcher) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    watcher.end(LAST_LOOK_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    _serve_for_the_parent()
