"""Where a fleet meets: the broker's URL, and the topics under it."""

import ipaddress
import re
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from wire.errors import LinkError
from wire.login import Login

DEFAULT_PREFIX = "sf"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,32}")
_PREFIX = re.compile(rf"(?=.{{1,64}}$){_NAME.pattern}(/{_NAME.pattern}){{0,3}}")
_HOST = re.compile(r"[\w.:%-]{1,253}")
_WEBSOCKET_PATH = re.compile(r"/[!-~]*")
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


def is_name(text: str) -> bool:
    """Names go into topics and file names, so they hold no wildcard, slash or dot."""
    return _NAME.fullmatch(text) is not None


def checked_name(text: str, role: str) -> str:
    if not is_name(text):
        raise LinkError(f"{role} {text!r} must be 1 to 32 letters, digits, '-' or '_'")
    return text


@dataclass(frozen=True)
class Topics:
    prefix: str = DEFAULT_PREFIX

    @property
    def everyone(self) -> str:
        return f"{self.prefix}/all"

    @property
    def coordinators(self) -> str:
        return f"{self.prefix}/c"

    def down(self, device: str) -> str:
        return f"{self.prefix}/d/{device}"

    def up(self, device: str) -> str:
        return f"{self.prefix}/u/{device}"

    def predictions(self, device: str) -> str:
        return f"{self.prefix}/p/{device}"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool = False
    prefix: str | None = None
    websocket_path: str | None = None
    login: Login = field(default=Login(), repr=False)

    @property
    def topics(self) -> Topics:
        return Topics(self.prefix or DEFAULT_PREFIX)

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        if self.websocket_path:
            scheme, rest = "ws", self.websocket_path + (f"?prefix={self.prefix}" if self.prefix else "")
        else:
            scheme, rest = "mqtt", f"/{self.prefix}" if self.prefix else ""
        return f"{scheme}{'s' if self.tls else ''}://{self.url_host}:{self.port}{rest}"


def parse_address(url: str, *, insecure: bool = False) -> Address:
    """Reads `mqtt[s]://HOST[:PORT][/PREFIX]` or `ws[s]://HOST[:PORT][/PATH][?prefix=PREFIX]`."""
    location, _, query = url.strip().partition("?")
    if "@" in url or not re.fullmatch("(prefix=[^&]*)?", query):  # not echoed, since it may hold a password
        raise LinkError(
            "a broker URL cannot carry a user name, password or token: put them in a --login file"
        )
    malformed = LinkError(
        f"broker {location!r} is not of the form mqtt://HOST:PORT, or the same with mqtts, ws or wss"
    )
    try:
        parts = urlsplit(location)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise malformed from None
    if parts.scheme not in _DEFAULT_PORTS or not is_host(host) or port == 0 or parts.fragment:
        raise malformed
    tls, prefix, path = parts.scheme in ("mqtts", "wss"), query.removeprefix("prefix="), None
    if parts.scheme.startswith("ws"):
        path = parts.path or "/mqtt"
        if not _WEBSOCKET_PATH.fullmatch(path):
            raise malformed
    else:
        prefix = prefix or parts.path.strip("/")
    if prefix and not _PREFIX.fullmatch(prefix):
        raise LinkError(
            f"topic prefix {prefix!r} must be up to 4 names of 1 to 32 letters, digits, '-' or '_', "
            "joined by '/', and at most 64 characters in all"
        )
    if not (tls or insecure or is_loopback(host)):
        raise LinkError(
            f"{location} would send models unencrypted: use mqtts:// or wss://, or pass --insecure"
        )
    return Address(host, port or _DEFAULT_PORTS[parts.scheme], tls, prefix or None, path)


def keyless_address(url: str, login: Login | None = None, *, insecure: bool = False) -> Address:
    """For a client without a fleet's keys, whose frames anyone on the broker could forge."""
    address = parse_address(url, insecure=insecure)
    if not (insecure or is_loopback(address.host)):
        raise LinkError(
            f"anyone on {address} could pose as a device or as the coordinator: "
            "enrol the boards with `sparsefleet fleet`, or pass --insecure"
        )
    return replace(address, login=login or Login())


def fleet_address(url: str, login: Login, override: str | None = None, *, insecure: bool = False) -> Address:
    """`override` is where the fleet's broker is now. The fleet's topics stay, unless it names others."""
    address = parse_address(override or url, insecure=insecure)
    return replace(address, prefix=address.prefix or parse_address(url, insecure=True).prefix, login=login)


def is_host(text: str) -> bool:
    return _HOST.fullmatch(text) is not None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
