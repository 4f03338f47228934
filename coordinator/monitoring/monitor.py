"""The coordinator's side of being watched: it writes the status, and obeys a pause or a stop."""

import contextlib
import logging
import statistics
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from coordinator.errors import RunError
from coordinator.monitoring.status import Attendance, LiveFolder, Seen, Stage, Status
from coordinator.roster import Expected, Roster
from coordinator.switchboard import Switchboard

log = logging.getLogger("sparsefleet.coordinator")

OnStatus = Callable[[Status], None]

_TICK_SECONDS = 0.4
_TICK_SECONDS_A_DEVICE = 2e-4  # so that writing a large fleet's status takes little of the run's time
_ROUNDS_TIMED = 10
_WARNINGS_KEPT = 20


class Stopped(RunError):
    """Someone stopped the run from its dashboard."""


class Monitor:
    """The run's thread only sets fields. A thread of its own reads them, and does all the writing."""

    def __init__(self, folder: Path, on_status: OnStatus | None = None) -> None:
        self._live, self._on_status = LiveFolder(folder), on_status
        self._status = Status()
        self._written: Status | None = None
        self._fleet: tuple[Switchboard, Roster, Expected] | None = None
        self._seconds: deque[float] = deque(maxlen=_ROUNDS_TIMED)
        self._warnings: deque[tuple[float, str]] = deque(maxlen=_WARNINGS_KEPT)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """A run that does not finish leaves its last status behind, with the reason."""
        over = threading.Event()
        thread = threading.Thread(target=self._tick_until, args=(over,), name="monitor", daemon=True)
        with self._live.held(), contextlib.ExitStack() as stack:
            for logger in (log, logging.getLogger("sparsefleet.link")):
                logger.addFilter(self._note_warning)
                stack.callback(logger.removeFilter, self._note_warning)
            thread.start()
            try:
                yield
                self.enter("finished")
            except (Stopped, KeyboardInterrupt):
                self.enter("stopped")
                raise
            except Exception as error:
                self._status = replace(self._status, stage="failed", error=str(error) or repr(error))
                raise
            finally:
                over.set()
                thread.join()
                self._publish()
            self._live.remove()

    def follow(
        self, switchboard: Switchboard, roster: Roster, expected: Expected, rounds: int, done: int
    ) -> None:
        self._fleet = switchboard, roster, expected
        wanted = len(roster.enrolled) or expected.count
        self._status = replace(self._status, rounds=rounds, rounds_done=done, wanted=wanted)

    def enter(self, stage: Stage) -> None:
        self._status = replace(self._status, stage=stage)

    def round_done(self, number: int, seconds: float, phase: str, loss: float | None, sent: int) -> None:
        self._seconds.append(seconds)
        left = statistics.fmean(self._seconds) * (self._status.rounds - number)
        self._status = replace(
            self._status, rounds_done=number, phase=phase, loss=loss, message_bytes=sent, seconds_left=left
        )

    def wait_while_paused(self, roster: Roster) -> None:
        """Boards still come and go meanwhile."""
        if self._live.wish() == "run":
            return
        if self._live.wish() == "pause":
            stage = self._status.stage
            log.info("paused after round %d", self._status.rounds_done)
            self.enter("paused")
            while self._live.wish() == "pause":
                roster.readmit()
                roster.wait()
            self.enter(stage)
        if self._live.wish() == "stop":
            raise self._stopped()
        log.info("going on")

    def _stopped(self) -> Stopped:
        return Stopped("the run was stopped from its dashboard: continue it with --resume")

    def _note_warning(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            self._warnings.append((record.created, record.getMessage()))
        return True

    def _tick_until(self, over: threading.Event) -> None:
        while not over.wait(max(_TICK_SECONDS, _TICK_SECONDS_A_DEVICE * self._status.wanted)):
            self._publish()
            if self._fleet and self._live.wish() == "stop":
                self._fleet[0].abort(self._stopped())

    def _publish(self) -> None:
        status = replace(self._status, warnings=list(self._warnings))
        if self._fleet:
            status.asked, status.devices = self._fleet[0].asked, _attendance(*self._fleet)
        if status != self._written:
            with contextlib.suppress(OSError):  # if the disk is full, the store will say so
                self._live.write(status)
            self._written = status
            if self._on_status:
                with contextlib.suppress(OSError):  # a terminal that has gone must not end a run
                    self._on_status(status)


def _attendance(switchboard: Switchboard, roster: Roster, expected: Expected) -> dict[str, Seen]:
    presence = switchboard.presence
    # Each copy is one step of the interpreter, so the run's thread cannot change it midway.
    heard_at, enrolled, joined = presence.heard_at.copy(), roster.enrolled.copy(), roster.joined.copy()
    working, there = switchboard.waiting_for(), presence.present.copy() - presence.disconnected.copy()

    def state(device: str) -> Attendance:
        if device in presence.spent:
            return "spent"
        if device not in there:
            return "offline" if device in heard_at or device in enrolled else "missing"
        if device not in joined:
            return "joining"
        return "working" if device in working else "ready"

    seen = {
        device: Seen(state(device), heard_at.get(device))
        for device in {*heard_at, *enrolled, *expected.names}
    }
    for device, own in enrolled.items():
        seen[device].board = own.board
        seen[device].train_records, seen[device].test_records = own.train_records, own.test_records
    return seen
