"""Runs a trial where it reaches nothing but loopback, and whatever it starts ends with it. Linux only.

The trial is the first process of new process and network namespaces. The kernel ends the others when it
ends, and it ends when its standard input closes, so even if its parent is killed.
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path

import msgspec

from coordinator.errors import RunError
from sparsefleet.bench.work import Work
from sparsefleet.errors import USER_ERRORS

Figures = dict[str, list[float]]
Trial = Callable[[Work, Path], Figures]  # a module's function, given an empty folder

_LIMIT_SECONDS, _LIMIT_SECONDS_PER_ROUND = 600, 60
_NAMESPACES = ["--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
ISOLATED = ["unshare", *_NAMESPACES, "sh", "-c", 'PATH="$PATH:/sbin" ip link set lo up && exec "$@"', "sh"]


@cache
def can_isolate() -> bool:
    """Some systems and most containers allow no namespaces."""
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def run_trial(trial: Trial, work: Work) -> Figures:
    """Without namespaces, a process group holds the trial together. That does for our side alone."""
    limit = _LIMIT_SECONDS + _LIMIT_SECONDS_PER_ROUND * work.rounds
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="sf", ignore_cleanup_errors=True) as folder:
        arguments = [trial.__module__, trial.__name__, msgspec.json.encode(work).decode(), folder]
        with subprocess.Popen(
            [*(ISOLATED if can_isolate() else ()), sys.executable, "-m", __name__, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],  # or a user's export.py in the working folder would hide ours
            start_new_session=True,  # Ctrl-C reaches the parent alone
        ) as process:
            assert process.stdin and process.stdout
            try:
                if not select.select([process.stdout], [], [], limit)[0]:
                    raise RunError(f"the trial {trial.__name__} was given up after {limit} s")
                line = process.stdout.readline()
            finally:
                process.stdin.close()
                process.wait()
    outcome: Figures | str = msgspec.json.decode(line, type=Figures | str) if line else "it gave no figures"
    if isinstance(outcome, str):
        raise RunError(f"the trial {trial.__name__} failed: {outcome}")
    return outcome


def _measure(module: str, name: str, work: str, folder: str) -> None:
    outcome: Figures | str = "a fault of ours, shown above"
    try:
        outcome = getattr(import_module(module), name)(msgspec.json.decode(work, type=Work), Path(folder))
    except USER_ERRORS as error:
        outcome = str(error)
    except Exception:
        traceback.print_exc()
    print(msgspec.json.encode(outcome).decode(), flush=True)


def _main() -> None:
    threading.Thread(target=_measure, args=sys.argv[1:], daemon=True).start()
    os.read(sys.stdin.fileno(), 1)
    if os.getpid() != 1:
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    _main()
