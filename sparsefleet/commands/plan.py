"""`plan`: a run's bytes and time, before it starts."""

import argparse
import datetime
import math
import re
import statistics

from sparsefleet.commands.options import Commands, whole_number
from sparsefleet.commands.train import add_dealing_options, add_recipe_options, recipe_options


def register(commands: Commands) -> None:
    about = "forecast a run's bytes for each device, and its time on a link"
    parser = commands.add_parser("plan", help=about, description=about)
    add = parser.add_argument
    add("--data", help="as for simulate; without it, give --task and --devices")
    add("--task", metavar="NAME|FILE", help="a built-in task or a task file")
    add_dealing_options(parser)
    add(
        "--windows",
        type=whole_number(1, 10**7),
        default=300,
        metavar="N",
        help="on a board, without --data (300)",
    )
    add_recipe_options(parser)
    add(
        "--rate",
        type=_bits_per_second,
        default=math.inf,
        help="of each device's link, such as 64kbit or 1.5Mbit",
    )
    add("--round-trip", type=_milliseconds, default=0, metavar="MS", help="of that link (0)")
    add("--step", type=_milliseconds, default=0, metavar="MS", help="of training on the slowest board (0)")
    add("--tls", action="store_true", help="the boards are enrolled in a fleet, with TLS and keys")
    add("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_run)


def _bits_per_second(text: str) -> float:
    found = re.fullmatch(r"(\d{0,9}\.?\d{1,3})\s*([kKMG]?)(?:bit(?:/s)?|bps)", text.strip())
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a rate in bits, such as 64kbit or 1.5Mbit")
    return float(found[1]) * {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}[found[2].upper()]


def _milliseconds(text: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d*)?)\s*(?:ms)?", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time in milliseconds")
    return float(found[1])


def _run(args: argparse.Namespace) -> None:
    options = recipe_options(args)
    import msgspec

    from sparsefleet.planning.plan import plan

    fleet = {name: getattr(args, name) for name in ("task", "devices", "hold_out", "windows", "tls")}
    made = plan(
        args.data,
        **fleet,
        **options,
        bits_per_second=args.rate,
        round_trip_ms=args.round_trip,
        step_ms=args.step,
    )
    if args.json:
        print(msgspec.json.format(msgspec.json.encode(made), indent=1).decode())
        return
    counts, cut = made.by_device.values(), made.rounds < made.asked_rounds
    mean = round(statistics.fmean(counts))
    time = str(datetime.timedelta(seconds=round(made.seconds)))
    rows = {
        "rounds": f"{made.rounds}" + (f", cut from {made.asked_rounds} to fit the budget" if cut else ""),
        "each device": f"{mean:,} bytes on average, from {min(counts):,} to {max(counts):,}",
        f"all {len(counts)}": f"{made.wire:,} bytes of MQTT"
        + (f", and {made.tls:,} of TLS" if made.tls else ""),
        "time": time + ("" if args.step else " on the link; --step adds the training")
        if made.seconds
        else "give --rate, --round-trip and --step",
    }
    print("\n".join(f"{name:<12} {text}" for name, text in rows.items()))
