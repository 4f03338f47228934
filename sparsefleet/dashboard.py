"""Opens a run's dashboard: beside the run in a process of its own, or alone."""

import contextlib
import logging
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import msgspec

from coordinator.enrolment.access import FleetAccess
from coordinator.errors import RunError
from coordinator.monitoring.monitor import Monitor, OnStatus
from coordinator.web.site import Site, checked_site
from edge_client.live.endpoints import Endpoint, parse_endpoint
from sparsefleet import children

log = logging.getLogger("sparsefleet")

PathLike = str | os.PathLike[str]

LAST_LOOK_SECONDS = 4.0  # the longest that an ended run waits for open pages to fetch its end


class Serving(msgspec.Struct):
    folder: str
    site: Site
    predictions: Endpoint | None
    fleet: tuple[str, str | None, bool] | None  # its folder, and how its broker is reached


class Dashboard:
    """The settings of a dashboard, checked. `predictions` is the topic under which boards publish theirs."""

    def __init__(
        self,
        address: str = "127.0.0.1:8000",
        *,
        certificate: PathLike | None = None,
        key: PathLike | None = None,
        predictions: str | None = None,
        insecure: bool = False,
    ) -> None:
        files = [str(Path(file).expanduser().absolute()) if file else None for file in (certificate, key)]
        self.insecure = insecure
        self.site = checked_site(address, files[0], files[1], insecure=insecure)
        self.predictions = parse_endpoint(predictions.rstrip("/"), insecure=insecure) if predictions else None

    def serving(self, folder: Path, fleet: FleetAccess | None = None) -> Serving:
        reached = (str(fleet.folder.path.absolute()), fleet.broker, fleet.insecure) if fleet else None
        return Serving(str(folder.absolute()), self.site, self.predictions, reached)


def as_dashboard(http: "str | Dashboard | None", insecure: bool) -> Dashboard | None:
    return Dashboard(http, insecure=insecure) if isinstance(http, str) else http


@contextlib.contextmanager
def watched(
    folder: Path, dashboard: Dashboard | None, on_status: OnStatus | None, fleet: FleetAccess | None = None
) -> Iterator[Monitor]:
    """For the length of a run. The monitor ends first, so that the dashboard can show how the run ended."""
    monitor = Monitor(folder, on_status)
    with contextlib.ExitStack() as outer, monitor.running():
        if dashboard:
            outer.enter_context(_served_by_a_child(dashboard.serving(folder, fleet)))
        yield monitor


@contextlib.contextmanager
def _served_by_a_child(serving: Serving) -> Iterator[None]:
    with children.child("sparsefleet.serving") as server:
        assert server.stdin and server.stdout
        server.stdin.write(msgspec.json.encode(serving) + b"\n")
        server.stdin.flush()
        line = server.stdout.readline().decode().strip()
        if not line.isdecimal():
            raise RunError(line or "the dashboard did not start")
        log.info("%s", serving.site.announcement(int(line)))
        try:
            yield
        finally:
            server.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(LAST_LOOK_SECONDS)
