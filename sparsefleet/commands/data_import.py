"""`sparsefleet data import`: CSV recordings to a task file and shards."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path

from replay.csv_import.options import ImportOptions
from replay.units import TIME_UNITS
from sparsefleet.errors import require_extra

_MOST_LINES_PER_TOPIC = 6


def add_to(actions: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    about = "read CSV recordings into a task file and one shard per person"
    parser = actions.add_parser("import", help=about, description=about)
    parser.add_argument("path", metavar="PATH", type=_path, help="a CSV file, or a folder of them")
    parser.add_argument("--out", metavar="DIR", type=_path, required=True, help="where the shards are added")
    parser.add_argument(
        "--task", metavar="NAME|FILE", help="default: DIR/task.toml, or a new one made from the data"
    )
    add_reading_options(parser)
    add = parser.add_argument_group("a new task").add_argument
    add("--rate", type=float, metavar="HZ", help="default: that of the recordings")
    add("--window", type=int, metavar="N", help="samples in a window (default: 2.56 s, at least 32)")
    add("--step", type=int, metavar="N", help="samples between windows (default: half a window)")
    parser.set_defaults(run=run_import)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """The options that the importer's messages name, for any command that reads a CSV recording."""
    add = parser.add_argument_group("labels and people (default: a column, else the path)").add_argument
    add("--label", metavar="TEXT", help="the label of every row")
    add("--label-from", metavar="file|folder|COLUMN", help="where the labels are")
    add(
        "--spans",
        metavar="FILE",
        type=_path,
        help="a table of start, end, label, and optionally person or file",
    )
    add(
        "--spans-from",
        choices=("clock", "start"),
        help="spans are on the recording's clock, or from its start",
    )
    add(
        "--relabel", metavar="OLD=NEW", type=_pair, action="append", help="rename a label; OLD= leaves it out"
    )
    add("--person", metavar="NAME", help="the person in every row")
    add("--person-from", metavar="file|folder|COLUMN", help="where the people's names are")
    add("--pattern", help="the files to read and what their paths say, such as '{person}/{label}_*.csv'")

    add = parser.add_argument_group("reading a CSV file (default: found from the file)").add_argument
    add("--channels", metavar="[CHANNEL=]COLUMN,...", type=_list, help="the columns to use")
    add("--units", metavar="[CHANNEL=]UNIT,...", type=_list, help="of the file's values, such as g,deg/s")
    add("--time-column", metavar="COLUMN")
    add("--time-unit", choices=TIME_UNITS)
    add("--date-order", choices=("dmy", "mdy"))
    add("--source-rate", type=float, metavar="HZ", help="take the rows as evenly spaced, and ignore any time")
    add("--max-gap", type=float, metavar="SECONDS", help="the longest step to interpolate across")
    add("--header", metavar="NAME,...", type=_list, help="the names of the columns, in order")
    add("--decimal", choices=(".", ","), metavar=".|,")
    add("--encoding", metavar="NAME", help="default: UTF-8")


def reading_options(args: argparse.Namespace) -> ImportOptions:
    given = {field.name: getattr(args, field.name, None) for field in dataclasses.fields(ImportOptions)}
    given["relabel"] = dict(args.relabel or ())
    return ImportOptions(**{name: value for name, value in given.items() if value is not None})


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _list(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _pair(text: str) -> tuple[str, str]:
    old, equals, new = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW")
    return old.strip(), new.strip()


def run_import(args: argparse.Namespace) -> None:
    require_extra("data")
    import numpy as np

    from replay.csv_import.importer import import_recordings
    from replay.shard_folder import TASK_FILE, add_shards, folder_task
    from replay.splits import count_windows
    from replay.summary import summarise
    from replay.task import load_task

    task = folder_task(args.out, load_task(args.task) if args.task else None)
    imported = import_recordings(args.path, task, reading_options(args))
    dataset, had_task = imported.dataset, (args.out / TASK_FILE).exists()
    add_shards(dataset, args.out)

    for topic in dict.fromkeys(topic for topic, _ in imported.decisions):
        decided = [text for about, text in imported.decisions if about == topic]
        for text in decided[:_MOST_LINES_PER_TOPIC]:
            print(f"{topic + ':':<10}{text}")
        if unlisted := decided[_MOST_LINES_PER_TOPIC:]:
            print(f"{topic + ':':<10}and {len(unlisted):,} more forms")
    print(summarise(dataset), end="\n\n")
    if len(dataset.task.labels) < 2:
        print(f"Warning: training needs two labels or more; add the others to {args.out / TASK_FILE}")
    windows = np.array([count_windows(shard, dataset.task, "strict").sum(axis=0) for shard in dataset.shards])
    present = {segment.label for shard in dataset.shards for segment in shard.segments}
    idle = [shard.name for shard, counts in zip(dataset.shards, windows, strict=True) if not counts.any()]
    idle += [
        f"label {label!r}"
        for label, counts in zip(dataset.task.labels, windows.T, strict=True)
        if label in present and not counts.any()
    ]
    if idle:
        print(f"Warning: no stretch is as long as a window ({dataset.task.window}) for {', '.join(idle)}")
    names = ", ".join(f"{shard.name}.shard" for shard in dataset.shards[:5]) + ", ..." * (
        len(dataset.shards) > 5
    )
    print(
        f"Wrote {'' if had_task else TASK_FILE + ', '}{names} to {args.out}; files read: {imported.files:,}"
    )
