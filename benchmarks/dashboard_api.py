"""How long the API takes to answer for a large run: python benchmarks/dashboard_api.py [DEVICES ROUNDS].

The run is fabricated: one real round of one device, stored again for every device in every round.
"""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from msgspec.structs import replace

import sparsefleet
from coordinator.monitoring.tables import TABLE_NAMES
from coordinator.store import Enrolment, open_store

PATHS = [
    *(f"/api/{name}?limit=1000" for name in ("rounds", "devices", "ledger", "models", "predictions")),
    *(f"/api/tables/{name}.csv" for name in TABLE_NAMES),
    *("/api/run", "/healthz", "/metrics", "/"),
]


def fabricate(folder: Path, devices: int, rounds: int) -> None:
    """Unfinished, since no device was ever scored."""
    with tempfile.TemporaryDirectory() as real:
        settings = {"width": 8, "rounds": 1, "epochs": 1}
        sparsefleet.simulate("synthetic", real, recipe="fedavg", devices=1, settings=settings, link="memory")
        with open_store(Path(real)) as store:
            setup, state = store.setup(), store.state()
            (enrolment,) = store.fact("devices", dict[str, Enrolment]).values()
            entry = next(entry for entry in store.entries() if entry.task == "Train")
    names, chance = [f"board-{number:04}" for number in range(devices)], random.Random(0)
    folder.mkdir()
    with open_store(folder, write=True) as store:
        store.set_facts(
            setup=replace(setup, recipe=replace(setup.recipe, rounds=rounds), data="made-up data")
        )
        store.commit_round(0, 0, state, devices=dict.fromkeys(names, enrolment))
        for number in range(1, rounds + 1):
            best = round(100 - 60 / number**0.5)
            scores = [replace(entry.vitals, correct=best - miss, tested=100) for miss in range(25)]
            entries = [
                replace(entry, exchange=exchange, round=number, device=name, vitals=chance.choice(scores))
                for exchange, name in enumerate(names, (number - 1) * devices + 1)
            ]
            store.write_entries(entries, state.models)
            notes = {"phase": "training", "clusters": [{"devices": names, "loss": 1 / number**0.5}]}
            store.commit_round(number, 1.0, sparsefleet.State(state.models, notes=notes))


def milliseconds(client: httpx.Client, path: str) -> float:
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def main(devices: int = 1000, rounds: int = 500) -> None:
    with tempfile.TemporaryDirectory() as parent:
        fabricate(run := Path(parent, "run"), devices, rounds)
        command = [sys.executable, "-m", "sparsefleet", "serve", str(run), "--http", "127.0.0.1:0"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[1].partition("/?")[0]
                client = httpx.Client(base_url=url, trust_env=False, timeout=60)
                client.get("/healthz")
                print(f"{devices:,} devices in each of {rounds} rounds")
                print(f"first answer after {time.perf_counter() - started:.1f} s")
                meanwhile = []
                while client.get("/api/run").json()["catching_up"] is not None:
                    meanwhile.append(milliseconds(client, "/api/devices?limit=1000"))
                    time.sleep(1)
                resident = psutil.Process(server.pid).memory_info().rss / 2**20
                print(f"all read after {time.perf_counter() - started:.1f} s, {resident:.0f} MB resident")
                print(f"meanwhile /api/devices took at most {max(meanwhile, default=0):.0f} ms")
                for path in PATHS:
                    times = [milliseconds(client, path) for _ in range(20)]
                    print(f"{path:<32} median {statistics.median(times):6.1f} ms, most {max(times):6.1f} ms")
            finally:
                server.terminate()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
