"""`bench`: time this machine, beside Flower and torch."""

import argparse

from sparsefleet.commands.options import Commands, whole_number


def register(commands: Commands) -> None:
    about = "time a step, a device, a round and a run on this machine, beside torch and Flower"
    parser = commands.add_parser("bench", help=about, description=about)
    add = parser.add_argument
    add("--flower-python", metavar="FILE", help="the Python of an environment with Flower and torch")
    add("--data", default="synthetic", help="as for simulate (synthetic)")
    add("--devices", type=whole_number(2, 200), metavar="N", help="deal the subjects to N devices")
    add("--rounds", type=whole_number(1, 1000), default=3, metavar="N", help="of the FedAvg run (3)")
    add("--repeats", type=whole_number(1, 100), default=1, metavar="N", help="of that run and the steps (1)")
    parts = ["start", "step", "device", "round", "run"]
    add("--only", nargs="+", choices=parts, default=[], metavar="PART", help=f"some of {', '.join(parts)}")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from sparsefleet.bench.benching import bench

    bench(args.only, args.data, args.devices, args.rounds, args.repeats, args.flower_python)
