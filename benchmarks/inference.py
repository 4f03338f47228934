"""Sets the exports of two runs side by side: `python benchmarks/inference.py RUN_DENSE RUN_PRUNED --data D`.

Times are for one window on one thread. The files run in alternating short bursts, so that a busy machine
slows all alike. Accuracy is the mean over devices, on the windows that the run was scored on.
"""

import argparse
import statistics
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np

from coordinator.store import open_store
from edge_client.state import Trained
from export.board.files import Format, export_model
from export.board.runtime import Classifier
from export.board.values import INPUT, OUTPUT
from learn.onnx_engine import open_session, quiet_options
from replay.sources import load_dataset
from replay.splits import Windows, split
from sparsefleet.bench.timing import BURST, median_milliseconds
from sparsefleet.trained import load_trained

PRECISIONS = ("float32", "int8")
KINDS: list[tuple[Format, str]] = list(product(get_args(Format), PRECISIONS))


def exported(trained: Trained, format: Format, precision: str) -> bytes:
    ranges = trained.ranges if precision == "int8" else None
    return export_model(trained.model, trained.metadata, format=format, ranges=ranges)


def print_speed(dense: Path, pruned: Path, bursts: int) -> None:
    models = [next(iter(load_trained(run).values())) for run in (dense, pruned)]
    files = [exported(trained, *kind) for kind in KINDS for trained in models]
    calls = []
    for classifier in map(Classifier.from_bytes, files):
        shape = (1, classifier.window, classifier.channels)
        calls.append(partial(classifier.predict, np.random.default_rng(0).standard_normal(shape, np.float32)))
    # The first pair again, as a user's own code would call it. A Classifier has less overhead on both sides.
    for data in files[:2]:
        calls.append(partial(open_session(data, quiet_options(1)).run, [OUTPUT], {INPUT: calls[0].args[0]}))
    files += files[:2]
    times = median_milliseconds(calls, bursts)

    print("| format | precision | dense bytes | pruned bytes | dense µs | pruned µs | speed-up |")
    print("|---" * 7 + "|")
    for number, (format, precision) in enumerate([*KINDS, ("onnx, by session.run", "float32")]):
        pair = slice(2 * number, 2 * number + 2)
        (large, small), (slow, fast) = map(len, files[pair]), times[pair]
        print(
            f"| {format} | {precision} | {large:,} | {small:,} | {1000 * slow:.1f} | {1000 * fast:.1f} "
            f"| {slow / fast:.2f}x |"
        )


def accuracies(cases: Sequence[tuple[Trained, Windows]]) -> list[float]:
    """For each kind of file, the mean over the cases, in percent."""

    def accuracy(trained: Trained, test: Windows, kind: tuple[Format, str]) -> float:
        predicted = Classifier.from_bytes(exported(trained, *kind)).predict(test.x).argmax(axis=1)
        return 100 * float(np.mean(predicted == test.y))

    return [statistics.fmean(accuracy(*case, kind) for case in cases) for kind in KINDS]


def print_accuracy(runs: dict[str, Path], data: str) -> None:
    print("| run | models |", " | ".join(" ".join(kind) for kind in KINDS), "|")
    print("|---" * (len(KINDS) + 2) + "|")
    for name, run in runs.items():
        with open_store(run) as store:
            setup, state = store.setup(), store.state()
        recipe, shared = setup.recipe, list(load_trained(run).values())
        cases: dict[str, list[tuple[Trained, Windows]]] = {"shared": [], "personal": []}
        for shard in load_dataset(data, features=recipe.features, seed=recipe.seed).shards:
            test = split(shard, setup.task, recipe.split, recipe.seed, recipe.validation).test
            if len(test):
                cases["shared"].append((shared[state.cluster(shard.name)], test))
                if (folder := run / "devices" / shard.name).is_dir():  # only a simulation has these
                    cases["personal"].append((load_trained(folder)["personal"], test))
        for models, own in cases.items():
            if own:
                print(f"| {name} | {models} |", " | ".join(f"{each:.2f}" for each in accuracies(own)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dense", type=Path, metavar="RUN_DENSE")
    parser.add_argument("pruned", type=Path, metavar="RUN_PRUNED")
    parser.add_argument("--data", help="what the runs trained on, one subject to a device; adds accuracy")
    parser.add_argument("--bursts", type=int, default=500, help=f"bursts of {BURST} windows for each file")
    args = parser.parse_args()
    print_speed(args.dense, args.pruned, args.bursts)
    if args.data:
        print()
        print_accuracy({"dense": args.dense, "pruned": args.pruned}, args.data)


if __name__ == "__main__":
    main()
