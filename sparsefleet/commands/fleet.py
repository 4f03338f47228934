"""`fleet`: enrol boards, run their broker, and see who is there."""

import argparse
import socket
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sparsefleet.commands import deploy
from sparsefleet.commands.connection import add_login_option, given_login
from sparsefleet.commands.options import Commands, whole_number
from sparsefleet.errors import UsageError

if TYPE_CHECKING:
    from coordinator.enrolment.folder import FleetFolder

_DEFAULT_PORT = 8883
_OWN_OPTIONS, _SHARED_OPTIONS = ("host", "port", "listen"), ("broker", "login")


def register(commands: Commands) -> None:
    about = "enrol boards, run their broker, install on them, and see who is there"
    actions = commands.add_parser("fleet", help=about, description=about).add_subparsers(
        title="actions", required=True, metavar="ACTION"
    )

    def action(name: str, about: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = actions.add_parser(name, help=about, description=about)
        parser.add_argument("--fleet", default="fleet", metavar="DIR", help="the fleet's folder (./fleet)")
        parser.set_defaults(run=run)
        return parser

    init = action("init", "start a fleet, with its own broker or on a shared one", _init)
    _add_broker_options(init)
    _add_secure_option(init)

    add = action("add", "enrol boards, and write a bundle for each", _add)
    add.add_argument("names", nargs="+", metavar="NAME")
    add_login_option(add)
    _add_secure_option(add)

    revoke = action("revoke", "shut boards out, at once", _revoke)
    revoke.add_argument("names", nargs="+", metavar="NAME")

    renew = action("renew", "replace boards' bundles, or else the broker's certificate or address", _renew)
    renew.add_argument("names", nargs="*", metavar="NAME")
    _add_broker_options(renew)
    _add_secure_option(renew)

    delegate = action("delegate", "copy the fleet for a coordinator that must not pose as a board", _delegate)
    delegate.add_argument("copy", metavar="DIR", help="a new folder, or an earlier copy to refresh")

    action("serve", "run Mosquitto for the fleet, until stopped", _serve)

    status = action("status", "show which boards are there", _status)
    status.add_argument("--broker", metavar="URL", help="in place of the fleet's address")
    status.add_argument("--insecure", action="store_true", help="allow a broker without TLS")
    status.add_argument(
        "--wait", type=whole_number(1, 20), default=2, metavar="SECONDS", help="for boards to answer (2)"
    )

    deploy.add_actions(action)


def _add_broker_options(parser: argparse.ArgumentParser) -> None:
    own = parser.add_argument_group("the fleet's own broker")
    own.add_argument("--host", help="the name or address at which boards reach this machine (its host name)")
    own.add_argument("--port", type=whole_number(1, 65535), help=f"of the broker ({_DEFAULT_PORT})")
    own.add_argument(
        "--listen", metavar="IP", help="the one address to listen on (all, unless --host is loopback)"
    )
    shared = parser.add_argument_group("a shared broker")
    shared.add_argument("--broker", metavar="URL", help="mqtts://HOST:PORT/PREFIX or wss://HOST:PORT/PATH")
    add_login_option(shared)
    shared.add_argument("--insecure", action="store_true", help="allow a broker without TLS")


def _add_secure_option(parser: argparse.ArgumentParser) -> None:
    def minimum(text: str) -> int:
        return 0 if text == "0" else whole_number(3, 100_000)(text)

    parser.add_argument(
        "--secure-minimum",
        type=minimum,
        metavar="N",
        help="boards give updates only to secure sums of N or more devices (from 3; 0 lifts that)",
    )


def _folder(args: argparse.Namespace) -> "FleetFolder":
    from coordinator.enrolment.folder import FleetFolder

    return FleetFolder(args.fleet)


def _refuse_options(args: argparse.Namespace, options: Sequence[str], why: str) -> None:
    for option in options:
        if getattr(args, option) is not None:
            raise UsageError(f"--{option.replace('_', '-')} {why}")


def _init(args: argparse.Namespace) -> None:
    folder = _folder(args)
    from coordinator.enrolment import changes
    from wire.address import parse_address
    from wire.login import Login

    if args.broker is not None:
        _refuse_options(args, _OWN_OPTIONS, "is for a fleet's own broker, and cannot go with --broker")
        address = parse_address(args.broker, insecure=args.insecure)
        fleet = changes.found_on_shared_broker(address, given_login(args) or Login())
    else:
        _refuse_options(args, _SHARED_OPTIONS, "is for a shared broker: name that with --broker")
        host = socket.gethostname() if args.host is None else args.host
        fleet = changes.found_with_own_broker(host, args.port or _DEFAULT_PORT, args.listen)
    fleet.secure_minimum = args.secure_minimum or 0
    folder.create(fleet)
    print(f"made a fleet in {folder.path}, whose boards will connect to {fleet.broker}")
    print("next: `sparsefleet fleet add NAME...`" + (", and `sparsefleet fleet serve`" if fleet.own else ""))


def _add(args: argparse.Namespace) -> None:
    folder = _folder(args)
    from coordinator.enrolment import changes

    with folder.changing() as fleet:
        changes.add(fleet, args.names, given_login(args), args.secure_minimum)
    for name in args.names:
        print(f"enrolled {name}: copy {folder.bundle_path(name)} to the board")
    if not (fleet.own or args.login):
        print(
            "without a --login of their own, boards share the coordinator's and can read each other's updates"
        )


def _revoke(args: argparse.Namespace) -> None:
    folder = _folder(args)
    from coordinator.enrolment import changes

    with folder.changing() as fleet:
        changes.revoke(fleet, args.names)
    print(f"revoked {', '.join(args.names)}")
    if not fleet.own:
        print("the coordinator ignores a revoked board; only the broker's operator can withdraw its login")
    elif folder.served_revision() is None:
        print("`fleet serve` is not running here: restart any other Mosquitto that uses this fleet's files")


def _renew(args: argparse.Namespace) -> None:
    folder = _folder(args)
    from coordinator.enrolment import changes
    from wire.address import parse_address

    if not args.names:
        _refuse_options(args, ["secure_minimum"], "goes into bundles: name the boards to renew")
    with folder.changing() as fleet:
        old_url = fleet.broker
        if args.names:
            _refuse_options(args, [*_OWN_OPTIONS, "broker"], "is for the whole fleet: leave out the names")
            changes.renew_boards(fleet, args.names, given_login(args), args.secure_minimum)
            lines = [
                f"renewed {name}: its old bundle is void; copy {folder.bundle_path(name)} to the board"
                for name in args.names
            ]
        elif fleet.own:
            _refuse_options(args, _SHARED_OPTIONS, "is for a shared broker, and this fleet has its own")
            changes.renew_own_broker(fleet, args.host, args.port, args.listen)
            lines = [f"renewed the broker's certificate until {fleet.own.server.expires}; bundles stay valid"]
        else:
            _refuse_options(
                args, _OWN_OPTIONS, "is for a fleet's own broker, and this fleet uses a shared one"
            )
            if not (args.broker or args.login):
                raise UsageError("name the boards to renew, or give the fleet a new --broker or --login")
            address = parse_address(args.broker, insecure=args.insecure) if args.broker else None
            changes.renew_shared_broker(fleet, address, given_login(args))
            lines = ["rewrote the bundles: copy them to the boards"]
    if fleet.broker != old_url:
        lines.append(f"the fleet has moved: give each board its bundle again, or --broker {fleet.broker}")
    print("\n".join(lines))


def _delegate(args: argparse.Namespace) -> None:
    from coordinator.enrolment.folder import FleetFolder

    folder, copy = _folder(args), FleetFolder(args.copy)
    folder.delegate_to(copy)
    print(f"{copy.path} can serve the broker and run the fleet; keep {folder.path} away from that machine")


def _serve(args: argparse.Namespace) -> None:
    from coordinator.enrolment.serve import serve

    serve(_folder(args))


def _status(args: argparse.Namespace) -> None:
    from coordinator.enrolment.access import FleetAccess
    from wire.errors import LinkError

    folder = _folder(args)
    fleet = folder.current()
    present, trouble = set(), None
    try:
        present = FleetAccess(folder, args.broker, args.insecure).boards_present(args.wait)
    except LinkError as error:  # who is enrolled is still worth showing
        trouble = error
    width = max(map(len, fleet.boards), default=0)
    for name, board in sorted(fleet.boards.items()):
        state = "unknown" if trouble else "online" if name in present else "offline"
        validity = f"bundle valid until {board.credential.expires}" if board.credential else ""
        secure = f"only secure sums of {board.secure_minimum} or more" if board.secure_minimum else ""
        print("  ".join(filter(None, [f"{name:{width}}  {state:7}", validity, secure])).rstrip())
    if trouble:
        raise trouble
    print(f"{len(present)} of {len(fleet.boards)} boards are online at {args.broker or fleet.broker}")
