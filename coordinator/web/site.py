"""Where a dashboard listens, and what guards it there. It imports no web framework."""

import os
import re
import secrets
import socket
import ssl
from dataclasses import dataclass, field

from coordinator.errors import RunError
from wire.address import Address, is_host, is_loopback

TOKEN_VARIABLE = "SPARSEFLEET_TOKEN"

_ADDRESS = re.compile(r"(?:(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:\[\]]*)):)?(?P<port>[0-9]{1,5})")
_TOKEN = re.compile(r"[A-Za-z0-9_.~-]{16,200}")


def _token() -> str:
    return os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)


@dataclass(frozen=True)
class Site:
    host: str
    port: int
    certificate: str | None = None
    key: str | None = None
    token: str = field(default_factory=_token, repr=False)

    @property
    def is_local(self) -> bool:
        return is_loopback(self.host)

    def url(self, port: int) -> str:
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://{Address(host, port).url_host}:{port}/?token={self.token}"

    def announcement(self, port: int) -> str:
        """A token that the user gave outlasts this server, so it stays out of logs."""
        url, is_given = self.url(port), self.token == os.environ.get(TOKEN_VARIABLE)
        return (
            f"dashboard: {url.removesuffix(self.token)}${TOKEN_VARIABLE}" if is_given else f"dashboard: {url}"
        )

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except (OSError, UnicodeError, TypeError) as error:
            why = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            raise RunError(
                f"the dashboard cannot listen on {self.host}:{self.port}: {why}; choose another --http"
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each short answer waits 40 ms
        return listener


def checked_site(address: str, certificate: str | None, key: str | None, *, insecure: bool) -> Site:
    """Reads `HOST:PORT`, or a port alone for loopback."""
    parts = _ADDRESS.fullmatch(address.strip())
    host = (parts and (parts["six"] or parts["host"])) or "127.0.0.1"
    if not (parts and is_host(host) and int(parts["port"]) < 2**16):
        raise RunError(f"--http {address!r} is not of the form HOST:PORT, such as 127.0.0.1:8000")
    site = Site(host, int(parts["port"]), certificate, key)
    if not _TOKEN.fullmatch(site.token):
        raise RunError(f"{TOKEN_VARIABLE} must be 16 to 200 letters, digits, '-', '_', '.' or '~'")
    if key and not certificate:
        raise RunError("--http-key needs --http-cert")
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            why = "it is not a PEM certificate with its unencrypted key"
            why = why if isinstance(error, ssl.SSLError) else str(error.strerror)
            raise RunError(f"cannot use {certificate}{f' with {key}' if key else ''}: {why}") from None
    elif not (site.is_local or insecure):
        raise RunError(
            f"a dashboard on {host} would send its token unencrypted: "
            "give --http-cert and --http-key, or pass --insecure"
        )
    return site
