"""Founding a fleet, and adding, revoking and renewing what is in it. There is no I/O here."""

import ipaddress
import secrets
from collections.abc import Sequence
from dataclasses import replace

from coordinator.enrolment.certificates import Authority, new_authority
from coordinator.enrolment.record import ROLES, Board, Credential, Fleet, OwnBroker
from coordinator.errors import RunError
from wire.address import Address, checked_name, is_host, parse_address
from wire.bundle import KEY_BYTES
from wire.login import Login
from wire.tls import client_context


def found_with_own_broker(host: str, port: int, listen: str | None = None) -> Fleet:
    name = _new_name()
    root = new_authority(name)
    authority = Authority(root)
    own = OwnBroker(
        listen=_checked_listen(listen),
        authority=root,
        # Boards check this name, which no DNS can hold, so the broker's address is free to change.
        server=authority.issue(f"{name}.invalid", to_broker=True),
        roles={role: authority.issue(role) for role in ROLES},
        revoked=[],
        revocation_list=authority.revocation_list([]),
    )
    return Fleet(name=name, broker=_own_url(host, port), own=own, signing_key=_new_key())


def found_on_shared_broker(address: Address, login: Login) -> Fleet:
    name = _new_name()
    client_context(login)  # a bad certificate should show now, not on a board
    broker = str(replace(address, prefix=address.prefix or name))
    return Fleet(name=name, broker=broker, login=login, signing_key=_new_key())


def add(
    fleet: Fleet, names: Sequence[str], login: Login | None = None, secure_minimum: int | None = None
) -> None:
    minimum = fleet.secure_minimum if secure_minimum is None else secure_minimum
    taken = {name.lower(): name for name in fleet.boards}  # some file systems ignore case
    for name in names:
        if other := taken.get(checked_name(name, "board name").lower()):
            raise RunError(f"{other} is enrolled already or named twice; `fleet renew` replaces a bundle")
        taken[name.lower()] = name
        fleet.boards[name] = _new_board(fleet, name, login, minimum)


def revoke(fleet: Fleet, names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in fleet.boards]:
        raise RunError(f"no board named {unknown[0]!r} is enrolled; `fleet status` lists them")
    boards = [fleet.boards.pop(name) for name in dict.fromkeys(names)]
    if fleet.own:
        _revoke_certificates(fleet.own, [board.credential for board in boards if board.credential])


def renew_boards(
    fleet: Fleet, names: Sequence[str], login: Login | None = None, secure_minimum: int | None = None
) -> None:
    before = dict(fleet.boards)
    revoke(fleet, names)
    for name in dict.fromkeys(names):
        minimum = before[name].secure_minimum if secure_minimum is None else secure_minimum
        fleet.boards[name] = _new_board(fleet, name, login or before[name].login, minimum)


def renew_own_broker(fleet: Fleet, host: str | None, port: int | None, listen: str | None) -> None:
    """Bundles on the boards stay valid, since the authority and the broker's name stay."""
    own, address = fleet.own, fleet.address
    assert own
    fleet.broker = _own_url(host or address.host, port or address.port)
    own.listen = _checked_listen(listen) or own.listen
    authority = Authority(own.authority)
    own.server = authority.issue(own.server.identity, to_broker=True)
    # The old ones are not revoked: a run in progress holds them, and they never left this folder.
    own.roles = {role: authority.issue(role) for role in ROLES}


def renew_shared_broker(fleet: Fleet, address: Address | None, login: Login | None) -> None:
    if address:
        fleet.broker = str(replace(address, prefix=address.prefix or fleet.address.prefix))
    if login:
        client_context(login)
        fleet.login = login


def _new_name() -> str:
    return f"fleet-{secrets.token_hex(4)}"


def _new_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def _new_board(fleet: Fleet, name: str, login: Login | None, secure_minimum: int) -> Board:
    if not fleet.signing_key:
        raise RunError("this is a delegated copy, which cannot enrol boards: use the fleet's own folder")
    board = Board(key=_new_key(), secure_minimum=secure_minimum)
    if fleet.own:
        if login:
            raise RunError("this fleet has its own broker, which needs no --login")
        # The suffix keeps the access rules of a name that is enrolled again from its old certificate.
        identity = f"{name}.{secrets.token_hex(4)}"
        return replace(board, credential=Authority(fleet.own.authority).issue(identity))
    if login:
        client_context(login)
    return replace(board, login=login)


def _revoke_certificates(own: OwnBroker, credentials: Sequence[Credential]) -> None:
    own.revoked += [credential.serial for credential in credentials]
    own.revocation_list = Authority(own.authority).revocation_list(own.revoked)


def _own_url(host: str, port: int) -> str:
    host = host.removeprefix("[").removesuffix("]")
    if not is_host(host) or (":" in host and not _is_ip_address(host)):
        raise RunError("--host takes a host name or IP address alone; the port goes in --port")
    if _is_ip_address(host) and ipaddress.ip_address(host).is_unspecified:
        raise RunError(f"--host is the address that boards connect to; {host} would go in --listen")
    return str(parse_address(str(Address(host, port, tls=True))))


def _checked_listen(listen: str | None) -> str | None:
    if listen is not None and not (is_host(listen) and _is_ip_address(listen)):
        raise RunError(f"--listen takes an IP address of this machine, not {listen!r}")
    return listen


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
