"""Child processes that cannot outlive this one."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from coordinator.errors import RunError
from wire.address import Address
from wire.errors import LinkError
from wire.network import Network


@contextlib.contextmanager
def child(module: str, *arguments: str, inherits: Sequence[int] = ()) -> Iterator["subprocess.Popen[bytes]"]:
    """The module must exit when its standard input closes: that happens even if this process is killed."""
    process = subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=inherits,
        cwd=Path(__file__).parent.parent,  # or a user's export.py in the working folder would hide ours
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then ends its children
    )
    with contextlib.suppress(BrokenPipeError), process:
        try:
            yield process
        finally:
            process.kill()


def watch(process: "subprocess.Popen[bytes]", role: str, network: Network, first_input: bytes = b"") -> None:
    """Fails the run if the child ends, which would otherwise show only as a long silence."""

    def wait() -> None:
        assert process.stdin
        with contextlib.suppress(OSError, ValueError):
            process.stdin.write(first_input)
            process.stdin.flush()
        network.fail(RunError(f"{role} ended with status {process.wait()}; continue with --resume"))

    threading.Thread(target=wait, daemon=True).start()


def broker_address(broker: "subprocess.Popen[bytes]", port: int) -> Address:
    """Waits until the embedded broker listens."""
    assert broker.stdout
    line = broker.stdout.readline().decode().strip()
    if not line.isdecimal():
        raise LinkError(
            f"the embedded broker cannot listen on port {port}: {line or 'it did not start'}; "
            "choose another with --port, or use a running broker with --broker"
        )
    return Address("127.0.0.1", int(line))
