"""`sparsefleet data`: get, describe and shard data. Heavy imports wait until a command runs."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sparsefleet.commands import data_import, data_record

if TYPE_CHECKING:
    from replay.dataset import Dataset

_DATA_HELP = "uci-har, wisdm, gas, synthetic, support-shift, or the path of an archive, folder, file or shard"


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    data = commands.add_parser("data", help="get, import, record, describe and shard data")
    actions = data.add_subparsers(dest="data_command", metavar="ACTION", required=True)

    fetch = actions.add_parser("fetch", help="download a published data set")
    fetch.add_argument("name", metavar="NAME", help="uci-har, wisdm or gas")
    fetch.add_argument("--out", metavar="PATH", help="file or folder to save to (default: the user's cache)")
    fetch.add_argument("--url", help="a mirror to use in place of the publisher's address")
    fetch.set_defaults(run=run_fetch)

    data_import.add_to(actions)
    data_record.add_to(actions)

    info = actions.add_parser("info", help="show the task, the windows and how unlike the devices are")
    _add_data_options(info)
    info.add_argument(
        "--partition",
        choices=["subjects", "iid", "dirichlet", "pooled"],
        default="subjects",
        help="first deal the strict split's windows anew, as this recipe key does",
    )
    info.add_argument(
        "--dirichlet-alpha", type=float, default=0.5, metavar="A", help="lower skews more (0.5)"
    )
    info.set_defaults(run=run_info)

    split = actions.add_parser("split", help="write a task file and one shard per device")
    _add_data_options(split)
    split.add_argument("--out", metavar="DIR", type=Path, required=True, help="a folder without shards")
    split.set_defaults(run=run_split)


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("positional_data", nargs="?", metavar="DATA", help=_DATA_HELP)
    source.add_argument("--data", help="the same, as an option")
    parser.add_argument(
        "--task", metavar="NAME|FILE", help="built-in task or task file (default: the data's)"
    )
    parser.add_argument("--devices", type=int, metavar="N", help="deal whole subjects to N training devices")
    parser.add_argument(
        "--hold-out", type=int, default=0, metavar="K", help="keep K subjects out of training"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="seed of synthetic data and partitions (default: 0)"
    )


def _load(args: argparse.Namespace) -> Dataset:
    from replay.sources import load_dataset

    data = args.positional_data if args.data is None else args.data
    return load_dataset(data, task=args.task, devices=args.devices, hold_out=args.hold_out, seed=args.seed)


def run_fetch(args: argparse.Namespace) -> None:
    from replay import fetch
    from replay.catalogue import KNOWN_SETS
    from replay.errors import DataError

    if args.name not in KNOWN_SETS:
        raise DataError(f"cannot fetch {args.name!r}: the published sets are {', '.join(KNOWN_SETS)}")
    known = KNOWN_SETS[args.name]
    path = Path(args.out).expanduser() if args.out else fetch.cache_path(known)
    if args.out and (path.is_dir() or args.out.endswith("/")):
        path /= known.archive_name
    if path.exists():
        try:
            print(f"Already in {path}: {fetch.validate(known, path)}")
        except DataError as error:
            raise DataError(f"{path} exists and is not overwritten; remove it first: {error}") from None
    else:
        print(f"Saved {path}: {fetch.download(known, path, args.url or known.url)}")
    print(fetch.credit_and_terms(known))


def run_info(args: argparse.Namespace) -> None:
    from replay.partitions import repartition
    from replay.summary import summarise

    print(summarise(repartition(_load(args), args.partition, args.dirichlet_alpha, "strict", args.seed)))


def run_split(args: argparse.Namespace) -> None:
    from replay.shard_folder import TASK_FILE, write_shards
    from replay.summary import fleet_line

    dataset = _load(args)
    write_shards(dataset, args.out.expanduser())
    print(dataset.description)
    print(f"Wrote {TASK_FILE} and {len(dataset.shards):,} shards to {args.out} ({fleet_line(dataset)})")
