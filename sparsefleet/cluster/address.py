"""What can be told of a Ray cluster's address before anything starts."""

import socket
from importlib.util import find_spec

from sparsefleet.errors import UsageError
from wire.address import is_host

_CONNECT_SECONDS = 5


def check_address(address: str) -> None:
    """Ray itself would try a wrong one for minutes, and takes `local` as an order to start a cluster."""
    if not find_spec("ray"):
        raise UsageError('this needs the ray extra: in the sparsefleet folder, run pip install ".[ray]"')
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if not (is_host(host) and port.isascii() and port.isdecimal() and 0 < int(port) < 2**16):
        raise UsageError(
            f"--ray takes auto or the head's HOST:PORT, not {address!r}, and runs on a node of the cluster"
        )
    try:
        socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot reach a Ray cluster at {address}: {why}") from None
