"""`serve`, and the dashboard's options for the commands that start a run."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from sparsefleet.commands.options import Commands
from sparsefleet.errors import UsageError, require_extra

if TYPE_CHECKING:
    from sparsefleet.dashboard import Dashboard


def register(commands: Commands) -> None:
    about = "serve the dashboard and HTTP API of a run, finished or under way"
    parser = commands.add_parser("serve", help=about, description=about)
    parser.add_argument("folder", type=Path, metavar="RUN")
    group = add_dashboard_options(parser, default="127.0.0.1:8000")
    group.add_argument("--fleet", type=Path, metavar="DIR", help="show the predictions that its boards share")
    group.add_argument("--insecure", action="store_true", help="allow other machines without TLS")
    parser.set_defaults(run=_serve)


def add_dashboard_options(parser: argparse.ArgumentParser, default: str | None) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("dashboard")
    group.add_argument(
        "--http",
        metavar="HOST:PORT",
        default=default,
        help=f"serve the dashboard and API here ({default or 'nowhere'}); port 0 takes any free one",
    )
    group.add_argument(
        "--http-cert", type=Path, metavar="FILE", help="a PEM certificate for HTTPS, needed beyond loopback"
    )
    group.add_argument("--http-key", type=Path, metavar="FILE", help="its key, if that is in another file")
    group.add_argument(
        "--predictions",
        metavar="URL",
        help="in place of a fleet's: what boards --publish to URL/NAME",
    )
    return group


def given_dashboard(args: argparse.Namespace) -> "Dashboard | None":
    from sparsefleet.dashboard import Dashboard

    if args.http is None:
        if args.http_cert or args.http_key or args.predictions:
            raise UsageError("--http-cert, --http-key and --predictions are for the dashboard: give --http")
        return None
    return Dashboard(
        args.http,
        certificate=args.http_cert,
        key=args.http_key,
        predictions=args.predictions,
        insecure=args.insecure,
    )


def _serve(args: argparse.Namespace) -> None:
    require_extra("coordinator")
    from sparsefleet.serving import serve

    logging.getLogger("uvicorn").addHandler(logging.StreamHandler())  # for faults of ours
    serve(args.folder, given_dashboard(args), fleet=args.fleet)
