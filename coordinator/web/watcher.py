"""Keeps the latest picture of a run at hand, so that no request has to read the store."""

import threading
import time
from dataclasses import replace
from pathlib import Path

from coordinator.errors import RunError
from coordinator.monitoring.reader import RunReader
from coordinator.monitoring.status import Wish

_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.4, 3.0
_REST_PER_SECOND_OF_WORK = 50  # the run's own work comes first


class Watcher:
    def __init__(self, folder: Path) -> None:
        self._reader, self._lock = RunReader(folder), threading.Lock()
        self._stamp: object = self._reader.stamp()
        self.picture = self._reader.look()
        self.trouble = ""  # why the picture is out of date
        self.ended = False  # no later picture will come
        self.closed = False  # the server is shutting down
        self.followers = 0  # event streams that are open

    def start(self) -> None:
        threading.Thread(target=self._follow, name="watcher", daemon=True).start()

    def refresh(self) -> None:
        with self._lock:
            try:
                stamp = self._reader.stamp()
                if stamp != self._stamp or self.trouble or self.picture.run.catching_up is not None:
                    self._stamp, self.picture, self.trouble = stamp, self._reader.look(), ""
            except Exception as error:  # whatever it is, a stale picture must say so
                self._reader = RunReader(self._reader.folder)  # it may have booked half of something
                if self.trouble != (why := str(error) or repr(error)):
                    self.trouble = why
                    self.picture = replace(self.picture, run=replace(self.picture.run, error=self.trouble))

    def steer(self, wish: Wish) -> None:
        self.refresh()
        run = self.picture.run
        if not run.live:
            hint = "" if run.state == "finished" else ": continue it with --resume"
            raise RunError(f"no coordinator is at work on this run{hint}")
        if wish == "pause" and run.state == "scoring":
            raise RunError("the last round is over, so there is nothing left to pause")
        self._reader.live.make_wish(wish)
        self.refresh()

    def end(self, patience: float) -> None:
        """Takes a last picture, and gives those who follow the time to fetch it."""
        give_up = time.monotonic() + patience
        if self.followers:
            self.refresh()
        self.ended = True
        while self.followers and time.monotonic() < give_up:
            time.sleep(0.05)

    def _follow(self) -> None:
        while not (self.ended or self.closed):
            started = time.thread_time()
            self.refresh()
            rest = max(_SHORTEST_REST_SECONDS, _REST_PER_SECOND_OF_WORK * (time.thread_time() - started))
            catching_up = self.picture.run.catching_up is not None and not self.trouble
            time.sleep(0.001 if catching_up else min(rest, _LONGEST_REST_SECONDS))
