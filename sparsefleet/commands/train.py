"""`simulate` and `coordinator`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsefleet.commands.connection import add_broker_options
from sparsefleet.commands.options import Commands, whole_number
from sparsefleet.commands.serve import add_dashboard_options, given_dashboard
from sparsefleet.errors import require_extra

if TYPE_CHECKING:
    from coordinator.report import Report

_device_count = whole_number(1, 100_000)


def register(commands: Commands) -> None:
    about = "run a broker, the coordinator and one device for each subject, on this machine"
    simulate = commands.add_parser("simulate", help=about, description=about)
    simulate.add_argument(
        "--data",
        required=True,
        help="uci-har, wisdm, gas, synthetic, support-shift, or the path of an archive, folder or file",
    )
    simulate.add_argument("--task", metavar="NAME|FILE", help="where the data can serve several tasks")
    _add_run_options(simulate, default_port=0)
    add_dealing_options(simulate)
    simulate.add_argument(
        "--workers", type=whole_number(1, 1024), metavar="N", help="processes that host the devices"
    )
    simulate.add_argument(
        "--link", choices=["mqtt", "memory"], default="mqtt", help="memory: the same bytes with no broker"
    )
    add_ray_option(simulate, "the device workers")
    simulate.set_defaults(run=_simulate)

    about = "run the coordinator alone, for real boards"
    coordinator = commands.add_parser("coordinator", help=about, description=about)
    coordinator.add_argument(
        "--task", required=True, metavar="NAME|FILE", help="a built-in task or a task file"
    )
    add_board_options(coordinator)
    _add_run_options(coordinator, default_port=1883)
    coordinator.set_defaults(run=_coordinate)


def add_dealing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--devices", type=_device_count, metavar="N", help="deal the subjects to N devices")
    parser.add_argument(
        "--hold-out", type=_device_count, default=0, metavar="K", help="test on K subjects who never train"
    )


def add_ray_option(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--ray", metavar="ADDRESS", help=f"place {what} on a Ray cluster: HOST:PORT, or auto")


def add_accelerator_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator",
        choices=["auto", "cpu", "cuda", "torch-cpu"],
        help="auto takes a GPU if there is one; torch-cpu checks the GPU's code without one (cpu)",
    )


def add_board_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--wait-for",
        type=_device_count,
        metavar="N",
        help="start once N devices have joined (all of --fleet)",
    )
    parser.add_argument(
        "--fleet",
        type=Path,
        metavar="DIR",
        help="admit only the boards enrolled there, on that fleet's broker",
    )
    parser.add_argument("--dataset", metavar="NAME", help="which of the boards' data sets, if several fit")


def _add_run_options(parser: argparse.ArgumentParser, default_port: int) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the run's folder")
    add_recipe_options(parser)
    parser.add_argument(
        "--resume", action="store_true", help="continue the run in --out, or with more rounds extend it"
    )
    add_accelerator_option(parser)
    add_link_options(parser, default_port)
    add_dashboard_options(parser, default=None)


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--recipe", metavar="NAME|FILE.toml", help="ca-afp, fedavg, covfedavg, ... (default)")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a recipe key"
    )
    parser.add_argument("--init", metavar="RUN", help="start from the model of an earlier run")


def add_link_options(parser: argparse.ArgumentParser, default_port: int) -> None:
    add_broker_options(parser, "the embedded broker")
    parser.add_argument(
        "--port",
        type=whole_number(0, 65535),
        default=default_port,
        help=f"of the embedded broker, on loopback ({default_port or 'any free one'})",
    )


def recipe_options(args: argparse.Namespace) -> dict[str, Any]:
    require_extra("coordinator")
    from sparsefleet.recipes import parse_overrides

    keys = {key: value for key in ("init", "dataset") if (value := getattr(args, key, None))}
    return {"recipe": args.recipe, "settings": parse_overrides(args.set) | keys}


def _run_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("out", "resume", "accelerator", "broker", "login", "insecure", "port")
    shared = {name: getattr(args, name) for name in names}
    return {**shared, **recipe_options(args), "http": given_dashboard(args)}


def _simulate(args: argparse.Namespace) -> None:
    options = _run_options(args)
    from sparsefleet.runs import simulate

    own = {name: getattr(args, name) for name in ("task", "devices", "hold_out", "workers", "link", "ray")}
    _watch(simulate, args.data, **own, **options)


def _coordinate(args: argparse.Namespace) -> None:
    options = _run_options(args)
    from sparsefleet.runs import coordinate

    _watch(coordinate, args.task, wait_for=args.wait_for, fleet=args.fleet, **options)


def _watch(start: Callable[..., "Report"], what: str, **options: Any) -> None:
    from coordinator.monitoring.monitor import Stopped
    from sparsefleet.progress import progress_bars
    from sparsefleet.summary import run_summary

    try:
        with progress_bars() as on_status:
            report = start(what, on_status=on_status, **options)
    except Stopped as stopped:
        print(stopped)  # and status 0, or a service manager would start it again
    else:
        print(run_summary(report, options["out"]))
