"""Runs a device's live half in a process of its own.

In one process, a flood of lines and a training step would starve each other of the interpreter's lock,
and a run that reached the memory limit would take the live stream with it.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edge_client.live.service import LiveSettings, Share, classify_live
from sparsefleet.errors import USER_ERRORS
from wire.errors import LinkError

log = logging.getLogger("sparsefleet.live")

_RESTART_SECONDS = 3
_GRACE_SECONDS = 5


@contextlib.contextmanager
def live_process(settings: LiveSettings) -> Iterator["_LiveProcess"]:
    """A fleet that shuts this device out ends the block, but the live stream goes on to its own end."""
    with contextlib.closing(_LiveProcess(settings)) as process:
        try:
            yield process
        except LinkError as error:
            log.warning("warning: %s; serving no more runs, but still classifying", error)
            process.wait()
            raise


class _LiveProcess:
    """It has our standard streams, is restarted if it fails, and ends with us even if we are killed."""

    def __init__(self, settings: LiveSettings) -> None:
        self._lifeline, self._our_end = os.pipe()
        shared, self._sharing = os.pipe()
        os.set_blocking(self._sharing, False)
        self.on_shared: Share = lambda prediction: None  # called from another thread
        threading.Thread(target=self._pass_on, args=(shared,), name="shared", daemon=True).start()
        self._arguments = [msgspec.json.encode(settings).decode(), str(self._lifeline), str(self._sharing)]
        self._closing = threading.Event()
        self._process = self._start()
        self._supervisor = threading.Thread(target=self._supervise, name="live process", daemon=True)
        self._supervisor.start()

    def wait(self) -> None:
        """Until the live stream ends."""
        self._supervisor.join()

    def close(self) -> None:
        self._closing.set()
        os.close(self._our_end)
        try:
            self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
        os.close(self._lifeline)
        os.close(self._sharing)

    def _pass_on(self, shared: int) -> None:
        """A fleet's broker allows a board one connection, and this process holds it."""
        with os.fdopen(shared, "rb", buffering=0) as lines:
            for line in lines:
                with contextlib.suppress(OSError):  # the network has been closed
                    self.on_shared(line.rstrip())

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-m", __name__, *self._arguments],
            pass_fds=[self._lifeline, self._sharing],
            cwd=Path(__file__).parent.parent,  # or a user's export.py in the working folder would hide ours
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C reaches the device alone, which then ends this
        )

    def _supervise(self) -> None:
        while (status := self._process.wait()) and not self._closing.wait(_RESTART_SECONDS):
            log.warning("warning: live inference ended with status %d: starting it again", status)
            self._process = self._start()


def _main() -> None:
    settings = msgspec.json.decode(sys.argv[1], type=LiveSettings)
    lifeline, sharing = map(int, sys.argv[2:])
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    logging.raiseExceptions = False
    stop = threading.Event()

    def stop_with_parent() -> None:
        os.read(lifeline, 1)
        stop.set()

    def share(line: bytes) -> None:
        with contextlib.suppress(OSError):  # the pipe is full, or the device has gone
            os.write(sharing, line)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # systemd sends it to both processes
    try:
        classify_live(settings, stop, share if settings.share else None)
    except USER_ERRORS as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    _main()
