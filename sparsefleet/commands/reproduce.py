"""`sparsefleet reproduce`: a paper's tables, or a sweep of one's own."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparsefleet.commands.options import Commands, whole_number
from sparsefleet.commands.train import add_accelerator_option, add_dealing_options, add_ray_option
from sparsefleet.errors import UsageError, require_extra


def register(commands: Commands) -> None:
    about = "run recipes × data × seeds on all cores and tabulate them, beside a paper's figures"
    parser = commands.add_parser(
        "reproduce",
        help=about,
        description=about,
        epilog="The same command again goes on where it stopped.",
    )
    parser.add_argument(
        "paper", nargs="?", metavar="PAPER", help="covfedavg or ca-afp; it supplies what is not given below"
    )

    def add_list(*flags: str, **options: Any) -> None:
        parser.add_argument(*flags, nargs="+", action="extend", default=[], **options)

    add_list("--data", help="known names or paths; for a paper also a folder of the published archives")
    add_list("--task", metavar="NAME|FILE", help="where the data can serve several tasks")
    add_list("--recipes", "--recipe", metavar="NAME|FILE.toml")
    add_list("--seeds", type=whole_number(0, 2**53 - 1), metavar="SEED", help="the seeds, not their number")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=A,B,...",
        help="a row for each value of a recipe key, or of devices or hold_out; lists go in brackets",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="(default: runs/PAPER, or runs/sweep)")
    parser.add_argument("--jobs", type=whole_number(1, 1024), metavar="N", help="runs at once (all cores)")
    add_dealing_options(parser)
    parser.add_argument(
        "--link", choices=["mqtt", "memory"], default="memory", help="mqtt: a broker for each run (memory)"
    )
    parser.add_argument("--workers", type=whole_number(1, 1024), metavar="N", help="of each run, under mqtt")
    add_accelerator_option(parser)
    add_ray_option(parser, "the runs")
    parser.set_defaults(run=_reproduce)


def parse_sweeps(sweeps: Sequence[str]) -> dict[str, list[Any]]:
    from sparsefleet.recipes import parse_overrides

    vary: dict[str, list[Any]] = {}
    for text in sweeps:
        key, _, listed = (part.strip() for part in text.partition("="))
        if not (values := re.findall(r"\[[^\]]*\]|[^,\s][^,]*", listed)):
            raise UsageError(f"--sweep takes KEY=A,B,..., not {text!r}")
        vary.setdefault(key, []).extend(parse_overrides([f"{key}={value}"])[key] for value in values)
    return vary


def _reproduce(args: argparse.Namespace) -> int:
    require_extra("coordinator")
    from sparsefleet.recipes import parse_overrides
    from sparsefleet.reproduce.sweeping import sweep

    out = args.out or Path("runs", args.paper or "sweep")
    names = ("paper", "recipes", "data", "seeds", "jobs", "devices", "hold_out", "link", "workers", "ray")
    table = sweep(
        out,
        tasks=args.task,
        accelerator=args.accelerator,
        settings=parse_overrides(args.set),
        vary=parse_sweeps(args.sweep),
        **{name: getattr(args, name) for name in names},
    )
    print(f"\n{table.to_markdown()}\nSaved table.md, table.csv and runs.csv in {out}")
    return 1 if table.failures else 0
