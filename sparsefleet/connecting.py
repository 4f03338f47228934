"""Brings a coordinator to its broker: the embedded one, a given one, or a fleet's."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from coordinator.enrolment.access import FleetAccess, prove_delivery, sole_coordinator
from coordinator.enrolment.folder import FleetFolder
from coordinator.enrolment.serve import allow_many_sockets
from coordinator.recipe import Recipe
from coordinator.roster import Expected
from coordinator.switchboard import Switchboard
from sparsefleet import children
from sparsefleet.errors import UsageError
from sparsefleet.launch import PathLike
from wire.address import Address, Topics, keyless_address
from wire.login import read_login
from wire.mqtt import MqttNetwork
from wire.network import Network

log = logging.getLogger("sparsefleet")


class Boards:
    """The way to devices that connect by themselves. Make it before the run's folder, to fail early."""

    def __init__(
        self, fleet: PathLike | None, broker: str | None, login: PathLike | None, insecure: bool, port: int
    ) -> None:
        if fleet is not None and login:
            raise UsageError("a fleet carries its own login: change it with `fleet renew --login FILE`")
        self.access = None if fleet is None else FleetAccess(FleetFolder(fleet), broker, insecure)
        self._given = (
            self.access.address("coordinator") if self.access else given_broker(broker, login, insecure)
        )
        self._port = port

    def expected(self, wait_for: int | None, likely_names: Sequence[str]) -> Expected:
        """By default all of the fleet."""
        names = list(self.access.folder.current().boards) if self.access else likely_names
        count = wait_for or (len(names) if self.access else 0)
        if count < 1:
            raise UsageError(
                "say how many devices to wait for with --wait-for, or give a --fleet that has boards"
            )
        return Expected(count, names)

    def connect(self, stack: contextlib.ExitStack, recipe: Recipe, expected: Expected) -> Switchboard:
        network: Network
        if self.access:
            address = stack.enter_context(self.access.for_a_run())
            network = stack.enter_context(contextlib.closing(MqttNetwork(address)))
        else:
            network, address = start_broker(stack, self._given, self._port)(None)
        switchboard = switchboard_on(
            network, address.topics, recipe, self.access.folder if self.access else None
        )
        log.info("waiting for %d devices at %s", expected.count, address)
        return switchboard


def switchboard_on(
    network: Network, topics: Topics, recipe: Recipe, fleet: FleetFolder | None = None
) -> Switchboard:
    keys = (fleet.key_of, fleet.current) if fleet else (None, object)
    switchboard = Switchboard(network, topics, recipe.silence, recipe.deadline, *keys)
    network.start()
    switchboard.wait_until_connected()
    return switchboard


def given_broker(url: str | None, login: PathLike | None, insecure: bool) -> Address | None:
    if login and not url:
        raise UsageError("--login is for a shared broker: name that with --broker")
    return (
        keyless_address(url, read_login(Path(login)) if login else None, insecure=insecure) if url else None
    )


def start_broker(
    stack: contextlib.ExitStack, given: Address | None, port: int
) -> Callable[[str | None], tuple[Network, Address]]:
    """Starts the embedded broker if there is no other. The result connects, given a default topic prefix."""
    allow_many_sockets()
    source = given or stack.enter_context(children.child("coordinator.broker", str(port)))

    def connect(prefix: str | None) -> tuple[Network, Address]:
        address = source if isinstance(source, Address) else children.broker_address(source, port)
        address = replace(address, prefix=address.prefix or prefix)
        if given:
            prove_delivery(address)
            if given.prefix or not prefix:  # topics that another coordinator could be using
                stack.enter_context(sole_coordinator(address))
        network = stack.enter_context(contextlib.closing(MqttNetwork(address)))
        if not isinstance(source, Address):
            children.watch(source, "the embedded broker", network)
        return network, address

    return connect
