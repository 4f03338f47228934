"""How the fleet's host reaches its broker: for a run, for a dashboard, or to see who is there."""

import contextlib
import ipaddress
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from coordinator.claim import Claim
from coordinator.enrolment.broker_files import listen_address
from coordinator.enrolment.folder import FleetFolder
from coordinator.enrolment.record import Role
from wire.address import Address, Topics, fleet_address
from wire.echo import Echo
from wire.errors import LinkError, ProtocolError
from wire.frames import PROTOCOL_VERSION, Frame, Kind
from wire.mqtt import MqttNetwork
from wire.network import Network
from wire.seal import unseal


def prove_delivery(address: Address) -> None:
    with contextlib.closing(MqttNetwork(address)) as network:
        echo = Echo(network, address.topics)
        network.start()
        echo.wait()


@contextlib.contextmanager
def sole_coordinator(address: Address) -> Iterator[None]:
    """Raises if another run is using these topics, and keeps later ones away."""
    with contextlib.closing(MqttNetwork(address)) as network:
        claim = Claim(network, address.topics)
        network.start()
        claim.hold()
        yield


@dataclass(frozen=True)
class FleetAccess:
    """`broker` overrides the fleet's address."""

    folder: FleetFolder
    broker: str | None = None
    insecure: bool = False

    def address(self, role: Role) -> Address:
        fleet = self.folder.current()
        address = fleet_address(fleet.broker, fleet.login_for(role), self.broker, insecure=self.insecure)
        if self.broker or not fleet.own or self.folder.served_revision() is None:
            return address
        # The broker is on this machine, whatever has become of the address that the boards use.
        listening = ipaddress.ip_address(listen_address(fleet) or "0.0.0.0")
        loopback = "::1" if listening.version == 6 else "127.0.0.1"
        return replace(address, host=loopback if listening.is_unspecified else str(listening))

    @contextlib.contextmanager
    def _visiting(self) -> Iterator[None]:
        try:
            with self.folder.visiting():
                yield
        except LinkError as error:
            if self.folder.current().own and not self.broker and self.folder.served_revision() is None:
                raise LinkError(f"{error}; start it with `sparsefleet fleet serve`") from None
            raise

    @contextlib.contextmanager
    def for_a_run(self) -> Iterator[Address]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.folder.running())
            # Ask as a visitor first: connecting in a running coordinator's role would push it off the broker.
            with self._visiting():
                prove_delivery(self.address("visitor"))
                with sole_coordinator(self.address("visitor")):
                    pass
                stack.enter_context(sole_coordinator(self.address("claim")))
            yield self.address("coordinator")

    @contextlib.contextmanager
    def for_predictions(self) -> Iterator[tuple[Address, str]]:
        """The broker, and the topic of what its boards share."""
        address = self.address("dashboard")
        with self.folder.watching() if self.folder.current().own else contextlib.nullcontext():
            yield address, address.topics.predictions("+")

    def boards_present(self, seconds: float) -> set[str]:
        """Those that answer a call within this time."""
        with self._visiting(), contextlib.closing(MqttNetwork(self.address("visitor"))) as network:
            roll_call = _RollCall(network, network.address.topics, self.folder)
            network.start()
            roll_call.wait()
            give_up = time.monotonic() + seconds
            while self.folder.current().boards.keys() - roll_call.present and time.monotonic() < give_up:
                network.work(0.05)
            return roll_call.present


class _RollCall(Echo):
    def __init__(self, network: Network, topics: Topics, folder: FleetFolder) -> None:
        super().__init__(network, topics)
        self._folder = folder
        self.present: set[str] = set()

    def connected(self) -> None:
        super().connected()
        self.link.publish(self._topics.everyone, Frame(Kind.CALL, 0, position=PROTOCOL_VERSION).pack())

    def received(self, topic: str, payload: bytes) -> None:
        super().received(topic, payload)
        self._network.defer(lambda: self._note(topic, payload))

    def _note(self, topic: str, payload: bytes) -> None:
        name = topic.rpartition("/")[2]
        with contextlib.suppress(ProtocolError):
            if (key := self._folder.key_of(name)) and unseal(payload, key, topic, b"").kind is Kind.HELLO:
                self.present.add(name)
