"""Progress bars for a run in a terminal. Piped output keeps the plain log lines."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from coordinator.monitoring.monitor import OnStatus
from coordinator.monitoring.status import Status


@contextlib.contextmanager
def progress_bars() -> Iterator[OnStatus | None]:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not (sys.stdout.isatty() and console.is_interactive):
        yield None
        return
    detail = TextColumn("{task.fields[detail]}", markup=False, table_column=Column(no_wrap=True))
    columns = TextColumn("{task.description}"), BarColumn(16), MofNCompleteColumn(), detail
    bars = Progress(*columns, console=console, auto_refresh=False, transient=True)
    rounds, devices = (bars.add_task(name, visible=False, detail="") for name in ("rounds", "devices"))

    def show(status: Status) -> None:
        done, total, what = _of_devices(status)
        bars.update(devices, completed=done, total=total, detail=what, visible=total > 0)
        done, total, what = status.rounds_done, status.rounds, _of_rounds(status)
        bars.update(rounds, completed=done, total=total, detail=what, visible=total > 0, refresh=True)

    logger = logging.getLogger("sparsefleet")
    plain, logger.handlers = logger.handlers, [_AboveTheBars(console)]
    try:
        bars.start()
        yield show
    finally:
        with contextlib.suppress(OSError):  # the terminal may have gone
            bars.stop()
        logger.handlers = plain


def _of_rounds(status: Status) -> str:
    if status.stage != "training":
        return {"gathering": "waiting for devices", "scoring": "testing"}.get(status.stage, status.stage)
    if status.seconds_left is None:
        return "timing the first round"
    parts = [f"{timedelta(seconds=round(status.seconds_left))} left", status.phase]
    parts += [f"loss {status.loss:.4f}"] if status.loss is not None else []
    return "  ".join([*parts, f"{status.message_bytes / 2**20:,.2f} MB"])


def _of_devices(status: Status) -> tuple[int, int, str]:
    offline = f", {count} offline" if (count := status.count("offline")) else ""
    if status.stage in ("gathering", "paused"):
        joined = status.count("ready", "working")
        return joined, max(joined, status.wanted), f"have joined{offline}"
    return max(status.asked - status.count("working"), 0), status.asked, f"have answered{offline}"


class _AboveTheBars(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "round"):  # the bars say as much
            with contextlib.suppress(OSError):
                self._console.print(record.getMessage())
