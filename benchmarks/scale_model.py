"""A model of five million weights through Mosquitto."""

import json
import tempfile
from pathlib import Path

import sparsefleet
from benchmarks.scale_parts import MB, mosquitto, print_table, simulate
from coordinator.store import open_store

DEVICES = 4
# Four rounds of `default` with two mask updates. So wide a layer needs a lower learning rate.
SETTINGS = {
    "model": "mlp",
    "width": 25_200,
    "rounds": 4,
    "mask_interval": 1,
    "prune_until": 0.75,
    "epochs": 1,
    "learning_rate": 3e-4,
    "fine_tune_epochs": 0,
}
DENSE = {"codec": "float32", "sparsity": 0}


def show(shrink: int) -> None:
    rows = []
    for name, changes in (("float32, dense", DENSE), ("delta, pruned", {})):
        with tempfile.TemporaryDirectory() as folder, mosquitto() as broker:
            out = Path(folder, "run")
            usage = simulate(
                out, DEVICES, SETTINGS | changes | {"width": SETTINGS["width"] // shrink}, broker
            )
            audit, report = sparsefleet.audit(out), json.loads((out / "report.json").read_text())
            with open_store(out) as store:
                weights = store.state().models[0].mask.size
        rows.append(
            [
                f"{weights:,} weights, {name}",
                f"{usage.seconds:.0f} s",
                f"{sum(one['seconds'] for one in report['rounds']) / len(report['rounds']):.1f} s",
                f"{audit.bytes.wire / MB:,.1f} MB",
                f"{usage.peak_coordinator / MB:,.0f} MB",
                f"{usage.peak_together / MB:,.0f} MB",
                audit.problems[0] if audit.problems else "reconciles",
            ]
        )
    print_table(["model", "run", "a round", "on the wire", "coordinator", "all processes", "audit"], rows)
