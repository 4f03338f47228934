"""The options that say how to reach the broker."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sparsefleet.errors import UsageError

if TYPE_CHECKING:
    from wire.address import Address
    from wire.bundle import Bundle
    from wire.login import Login


def add_login_option(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--login",
        type=Path,
        metavar="FILE.toml",
        help="a shared broker's CA, user and password or certificate",
    )


def given_login(args: argparse.Namespace) -> "Login | None":
    from wire.login import read_login

    return read_login(args.login) if args.login else None


def add_broker_options(parser: argparse.ArgumentParser, in_place_of: str) -> None:
    parser.add_argument(
        "--broker", metavar="URL", help=f"mqtt://HOST:PORT (or mqtts, ws, wss), in place of {in_place_of}"
    )
    add_login_option(parser)
    parser.add_argument(
        "--insecure",
        action="store_true",
        help="allow a broker on another machine without TLS or a fleet's keys, and any --http without TLS",
    )


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="this board's file from `fleet add`")
    add_broker_options(parser, "the bundle's address")
    parser.add_argument("--id", metavar="NAME", help="this device's name, if it has no bundle")


def device_connection(args: argparse.Namespace) -> tuple[str, "Address", "Bundle | None"]:
    """The device's name, its broker, and its bundle if it has one."""
    from wire.address import checked_name, keyless_address
    from wire.bundle import read_bundle

    if args.bundle:
        bundle = read_bundle(args.bundle)
        if args.id not in (None, bundle.name):
            raise UsageError(f"{args.bundle} is the bundle of {bundle.name}, not of {args.id}")
        if args.login:
            raise UsageError("a bundle carries its own login: change it with `fleet renew NAME --login FILE`")
        return bundle.name, bundle.address(args.broker, insecure=args.insecure), bundle
    if args.broker is None or args.id is None:
        raise UsageError("a device needs --bundle FILE, or --broker URL and --id NAME")
    name = checked_name(args.id, "device id")
    return name, keyless_address(args.broker, given_login(args), insecure=args.insecure), None
