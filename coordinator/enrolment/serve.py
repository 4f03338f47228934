"""Runs Mosquitto for a fleet, and keeps it in step with the fleet's folder."""

import contextlib
import ctypes
import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

from coordinator.enrolment.broker_files import CONFIG, RULES, broker_files, listen_address
from coordinator.enrolment.folder import FleetFolder
from coordinator.enrolment.record import Fleet
from coordinator.errors import RunError

log = logging.getLogger("sparsefleet.broker")

_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin")  # often not on a user's PATH
_WATCH_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


def find_mosquitto() -> str:
    found = shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS]))
    if not found:
        install = "brew install mosquitto" if sys.platform == "darwin" else "sudo apt install mosquitto"
        raise RunError(f"Mosquitto is not installed: run {install}")
    return str(Path(found).absolute())


def allow_many_sockets() -> None:
    """For this process and its children: the usual limit of 1,024 files would end a fleet at that size."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # macOS states a limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def serve(folder: FleetFolder) -> NoReturn:
    if not folder.current().own:
        raise RunError(
            f"this fleet meets at {folder.current().broker}, so it has no broker of its own to run"
        )
    allow_many_sockets()
    mosquitto = _Mosquitto(find_mosquitto(), folder.broker)
    with folder.serving():
        try:
            served: Fleet | None = None
            while True:
                if not served or folder.current().revision != served.revision:
                    served = _take_up(folder, mosquitto, served)
                mosquitto.check_alive()
                time.sleep(_WATCH_SECONDS)
        finally:
            mosquitto.stop()


def _take_up(folder: FleetFolder, mosquitto: "_Mosquitto", served: Fleet | None) -> Fleet:
    with folder.settled() as fleet:
        if served and _all_but_rules(served) == _all_but_rules(fleet):
            mosquitto.reload_rules()
        else:
            # A reload would leave a revoked board connected. The others are back within a second.
            mosquitto.stop()
            mosquitto.start(fleet)
        folder.mark_served(fleet.revision)
    where = listen_address(fleet) or "every interface"
    log.info("serving %s on %s; boards enrolled: %d", fleet.broker, where, len(fleet.boards))
    return fleet


def _all_but_rules(fleet: Fleet) -> dict[str, str]:
    return {name: text for name, text in broker_files(fleet).items() if name != RULES}


class _Mosquitto:
    def __init__(self, program: str, folder: Path) -> None:
        self._program, self._folder = program, folder
        self._process: subprocess.Popen[str] | None = None
        self._reloading = threading.Event()

    def start(self, fleet: Fleet) -> None:
        """Returns once it listens."""
        self._process = subprocess.Popen(
            [self._program, "-c", CONFIG],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches us alone
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        )
        assert self._process.stdout
        said = []
        for line in self._process.stdout:
            if line.rstrip().endswith(" running"):
                threading.Thread(target=self._relay_log, args=[self._process], daemon=True).start()
                return
            said.append(line.strip())
        if any("already in use" in line for line in said):
            raise RunError(
                f"port {fleet.address.port} is taken: stop the program that listens there, "
                "or move the fleet with `sparsefleet fleet renew --port PORT`"
            )
        errors = [line for line in said if "Error" in line] or said[-1:]
        raise RunError(f"Mosquitto (2.0 or later is needed) did not start: {' '.join(errors)}")

    def reload_rules(self) -> None:
        assert self._process
        self._reloading.clear()
        self._process.send_signal(signal.SIGHUP)
        self._reloading.wait(1)  # it serves nobody between that line and the new rules

    def check_alive(self) -> None:
        if self._process and self._process.poll() is not None:
            raise RunError(f"Mosquitto ended with status {self._process.returncode}")

    def stop(self) -> None:
        """It has nothing to save, and a gentler end would publish every board's will."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def _relay_log(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                if line.startswith("Reloading config"):
                    self._reloading.set()
                log.info("mosquitto: %s", line.rstrip())


_LIBC = ctypes.CDLL(None)  # loaded before any fork


def _end_with_parent() -> None:
    """Even if the parent is killed."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
