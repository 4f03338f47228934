"""The one file that a board needs to join a fleet."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from wire.address import Address, checked_name, fleet_address
from wire.errors import LinkError
from wire.login import Login, read_small_file
from wire.secure.credentials import Credentials

log = logging.getLogger("sparsefleet.link")

FORMAT = 1
KEY_BYTES = 32

FrameKey = Annotated[bytes, msgspec.Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]
_Content = TypeVar("_Content")


@dataclass(frozen=True, kw_only=True)
class Bundle:
    format: int = FORMAT
    name: str
    broker: str
    key: FrameKey = field(repr=False)
    login: Login
    credentials: Credentials
    secure_minimum: Annotated[int, msgspec.Meta(ge=0)]  # 0: it also takes part in plain runs

    def address(self, override: str | None = None, *, insecure: bool = False) -> Address:
        return fleet_address(self.broker, self.login, override, insecure=insecure)


class _Versioned(msgspec.Struct):
    format: int


def to_json(content: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def from_json(data: bytes, kind: type[_Content], version: int, path: Path) -> _Content:
    """For files that hold secrets: no error quotes them."""
    try:
        found = msgspec.json.decode(data, type=_Versioned).format
        if found != version:
            raise LinkError(f"{path} has format {found}, and this sparsefleet reads {version}: upgrade it")
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise LinkError(f"{path} is damaged, or is not a sparsefleet {kind.__name__.lower()}") from None


def read_bundle(path: Path) -> Bundle:
    bundle = from_json(read_small_file(path), Bundle, FORMAT, path)
    checked_name(bundle.name, f"in {path}, the name")
    if path.expanduser().stat().st_mode & 0o007:
        log.warning("every user of this machine can read the keys in %s: chmod 600 it", path)
    return bundle
