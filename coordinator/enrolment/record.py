"""Everything that is known about a fleet. Bundles and the broker's files are derived from it."""

from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal

from wire.address import Address, parse_address
from wire.bundle import Bundle, FrameKey
from wire.login import Login

FORMAT = 1

# The fleet's broker allows one connection to each certificate, so that nobody can take over another's.
# The host therefore has one for a run, one to defend its claim, one for brief visits and one for a dashboard.
Role = Literal["coordinator", "claim", "visitor", "dashboard"]
ROLES: tuple[Role, ...] = ("coordinator", "claim", "visitor", "dashboard")


@dataclass(frozen=True, kw_only=True)
class Credential:
    identity: str  # the certificate's common name
    serial: str
    expires: date
    certificate: str = field(repr=False)
    key: str = field(repr=False)


@dataclass(kw_only=True)
class OwnBroker:
    """The broker that `fleet serve` runs."""

    listen: str | None  # None: as the host in the fleet's URL implies
    authority: Credential
    server: Credential
    roles: dict[Role, Credential]
    revoked: list[str]  # serial numbers
    revocation_list: str = field(repr=False)

    def login(self, client: Credential) -> Login:
        return Login(
            ca=self.authority.certificate,
            certificate=client.certificate,
            key=client.key,
            server_name=self.server.identity,
        )


@dataclass(frozen=True, kw_only=True)
class Board:
    key: FrameKey = field(repr=False)
    credential: Credential | None = None  # on the fleet's own broker
    login: Login | None = None  # on another, if the board has one to itself
    secure_minimum: int = 0


@dataclass(kw_only=True)
class Fleet:
    format: int = FORMAT
    revision: int = 0
    name: str
    broker: str  # its URL
    # Certifies boards to each other, for secure aggregation. A copy made by `fleet delegate` lacks it.
    signing_key: FrameKey | None = field(repr=False)
    secure_minimum: int = 0  # for boards that are added without one
    own: OwnBroker | None = None
    login: Login = field(default_factory=Login)  # on a broker that is not its own
    boards: dict[str, Board] = field(default_factory=dict)

    @property
    def address(self) -> Address:
        """To describe the broker, not to connect: it has no login, and is not checked for TLS."""
        return parse_address(self.broker, insecure=True)

    def login_for(self, role: Role) -> Login:
        return self.own.login(self.own.roles[role]) if self.own else self.login

    def bundle(self, name: str) -> Bundle:
        from wire.secure.identity import issue  # imports cryptography, which a plain run does without

        assert self.signing_key
        board = self.boards[name]
        login = self.own.login(board.credential) if self.own and board.credential else board.login
        login, shared = login or self.login, self.login
        # Joined only here, so that a change of the shared broker's authority reaches every board.
        login = replace(login, ca=login.ca or shared.ca, server_name=login.server_name or shared.server_name)
        return Bundle(
            name=name,
            broker=self.broker,
            key=board.key,
            login=login,
            credentials=issue(self.signing_key, name, board.key),
            secure_minimum=board.secure_minimum,
        )
