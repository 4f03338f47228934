"""Bytes and seconds for a round of secure aggregation, beside Flower's SecAgg+. See flower/launch.py.

Both train the paper CNN on every device of the data set in each round: 3 epochs, batches of 32, Adam.
sparsefleet runs at 70% sparsity through its broker, and Flower on the dense model in its simulation runtime.
The first round of each, which starts processes and meets peers, is left out.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from flower.launch import run_flower

import sparsefleet
from coordinator.audit import audit
from replay.sources import load_dataset

EPOCHS, MASK_INTERVAL = 3, 5


def ours(data: str, cores: int, **settings: object) -> tuple[float, float]:
    """Means over one whole interval, so that a mask update and its dense probes are paid for."""
    protocol = {"split": "paper", "cohort": 0, "clusters": 1, "warm_up_share": 0, "cluster_share": 0}
    protocol |= {"rounds": 1 + MASK_INTERVAL, "mask_interval": MASK_INTERVAL, "epochs": EPOCHS}
    with tempfile.TemporaryDirectory() as out:
        report = sparsefleet.simulate(
            data, out, recipe="ca-afp", settings=protocol | {"fine_tune_epochs": 0} | settings, workers=cores
        )
        audited = audit(Path(out))
    assert not audited.problems and round(report.sparsity, 2) >= 0.7
    assert not (report.secure and report.secure.failed)
    measured = range(2, 2 + MASK_INTERVAL)
    wire = sum(row.wire for (number, _, _), row in audited.accounts.rows.items() if number in measured)
    return wire / MASK_INTERVAL, statistics.fmean(one.seconds for one in report.rounds[1:])


def flower(args: argparse.Namespace, devices: int, shares: int) -> tuple[float, float]:
    rounds = run_flower(
        args.flower_python,
        args.data,
        cohort=devices,
        rounds=1 + args.flower_rounds,
        epochs=EPOCHS,
        cores=args.cores,
        shares=shares,
        threshold=2 * shares // 3 + 1,
    )
    assert rounds[-1].accuracy > 60, "Flower's rounds did not train"
    return statistics.fmean(one.bytes for one in rounds[1:]), min(one.seconds for one in rounds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flower-python", required=True, help="the interpreter of Flower's environment")
    parser.add_argument("--data", default="uci-har")
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    parser.add_argument("--flower-rounds", type=int, default=2, help="measured; the quickest counts")
    parser.add_argument(
        "--shares", type=int, nargs="+", default=[7], help="Flower's `num_shares`, a run each"
    )
    parser.add_argument("--plain", action="store_true", help="also run sparsefleet without masks")
    args = parser.parse_args()
    devices = len(load_dataset(args.data).shards)
    rows = {"sparsefleet, secure": ours(args.data, args.cores, secure_aggregation=True)}
    if args.plain:
        rows["sparsefleet, plain"] = ours(args.data, args.cores)
    rows |= {f"Flower SecAgg+, {shares} shares": flower(args, devices, shares) for shares in args.shares}
    our_bytes, our_seconds = rows["sparsefleet, secure"]
    print(f"| {devices} devices | MB a round | seconds a round | secure sparsefleet's bytes | its time |")
    print("|---" * 5 + "|")
    for name, (size, seconds) in rows.items():
        ratios = f"{our_bytes / size:.2f} | {our_seconds / seconds:.2f}"
        print(f"| {name} | {size / 2**20:.2f} | {seconds:.2f} | {ratios} |")


if __name__ == "__main__":
    main()
