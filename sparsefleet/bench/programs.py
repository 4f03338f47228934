"""The programs that a trial starts. None needs stopping: they end with the trial's sandbox."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from coordinator.errors import RunError

_LINES_IN_AN_ERROR = 8


class Program:
    """Times count from just before the process is started."""

    def __init__(self, *command: object, folder: Path, settings: Mapping[str, str]) -> None:
        self._name = " ".join(Path(str(word)).name for word in command[:4])
        self._lines: list[tuple[float, str]] = []
        self._changed, self._ended_after = threading.Condition(), 0.0
        self._started = time.perf_counter()
        self.process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def seconds_until(self, text: str) -> float:
        """Waits for the first line with that text."""
        with self._changed:
            while not (times := [at for at, line in self._lines if text in line]):
                if self._ended_after:
                    raise self.failure(f"ended before it said {text!r}")
                self._changed.wait()
        return times[0]

    def seconds_until_exit(self) -> float:
        with self._changed:
            while not self._ended_after:
                self._changed.wait()
        if self.process.returncode:
            raise self.failure(f"ended with status {self.process.returncode}")
        return self._ended_after

    def failure(self, what: str) -> RunError:
        said = " / ".join(line for _, line in self._lines[-_LINES_IN_AN_ERROR:])
        return RunError(f"`{self._name}` {what}: {said}")

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout:
            for line in filter(None, map(str.strip, self.process.stdout)):
                with self._changed:
                    self._lines.append((time.perf_counter() - self._started, line))
                    self._changed.notify_all()
        self.process.wait()
        with self._changed:
            self._ended_after = time.perf_counter() - self._started
            self._changed.notify_all()


def free_ports(count: int) -> list[int]:
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports
