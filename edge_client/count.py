"""The part of a device's byte count that goes with each reply."""

import time

from wire.meter import Meter, Traffic

Key = tuple[int, int]  # session and exchange

# What passed this shortly before a run, such as connecting, is part of joining it. Idle days are not.
_JOINING_SECONDS = 60


class RunningCount:
    """Each reply reports the traffic since the one before, so the reports add up with no gap or overlap."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._start, self._start_at = meter.read(), time.monotonic()
        self._start_for_request = self._start
        self._readings: dict[Key, Traffic] = {}
        self.latest: Key | None = None

    def about_to_say_hello(self) -> None:
        now = self._meter.read()
        if (
            now.down.messages > self._start.down.messages
            or time.monotonic() > self._start_at + _JOINING_SECONDS
        ):
            self._start, self._start_at = now, time.monotonic()

    def request_begins(self) -> None:
        """A hello from now on must not move the start past this request."""
        self._start_for_request = self._start

    def run_ends(self) -> None:
        """What follows is idle, also if the run is extended later."""
        self._readings = {}

    def report(self, key: Key, since: Key | None) -> tuple[Traffic, bool]:
        """The traffic since the reply `since`, and whether this process still knows that reply."""
        earlier = {since: self._readings[since]} if since in self._readings else {}
        now = self._meter.read()
        # The earlier reading stays: if this reply is lost, the coordinator will ask from there again.
        self._readings, self.latest = {**earlier, key: now}, key
        return now - next(iter(earlier.values()), self._start_for_request), bool(earlier)
