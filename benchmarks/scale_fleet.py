"""A large fleet through Mosquitto: a whole run, and the cost of a connection."""

import contextlib
import json
import statistics
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil

import sparsefleet
from benchmarks.scale_parts import MB, cpu_seconds, mosquitto, print_table, simulate
from coordinator.enrolment import changes
from coordinator.enrolment.broker_files import CONFIG, broker_files
from coordinator.enrolment.serve import find_mosquitto
from coordinator.store import FILE_NAME, open_store
from tests.security.peers import Peer
from tests.support.brokers import free_port, is_listening, wait_for

_MESSAGE_BYTES = 2048


def show_run(shrink: int) -> None:
    devices = 1000 // shrink
    with tempfile.TemporaryDirectory() as folder, mosquitto() as broker:
        out = Path(folder, "run")
        usage = simulate(out, devices, {"cohort": devices // 10}, broker)
        audit, broker_seconds = sparsefleet.audit(out), cpu_seconds(broker.process)
        with open_store(out) as store:
            entries, rounds = list(store.entries()), store.rounds()
        trainings = [entry for entry in entries if entry.task == "Train"]
        down = statistics.fmean(entry.down.packets for entry in trainings)
        up = statistics.fmean(entry.up.packets for entry in trainings)
        rows = {
            "whole run": f"{usage.seconds:.0f} s",
            f"its {len(rounds)} rounds": f"{sum(one.seconds for one in rounds):.0f} s",
            "peak memory, all processes and Mosquitto": f"{usage.peak_together / MB:,.0f} MB",
            "of that, the coordinator": f"{usage.peak_coordinator / MB:,.0f} MB",
            "mean accuracy": f"{json.loads((out / 'report.json').read_text())['accuracy']['mean']:.1f}%",
            "audit": audit.problems[0] if audit.problems else "reconciles",
            "exchanges": f"{len(entries):,}, {sum(one.outcome != 'answered' for one in entries)} unanswered",
            "bytes on the wire": f"{audit.bytes.wire / MB:.1f} MB",
            "of those, repeats": f"{audit.bytes.items['repeats']:,} B",
            "a training's request and reply": f"{down:,.0f} B and {up:,.0f} B",
            "run.db, for each exchange": f"{(out / FILE_NAME).stat().st_size / len(entries):.0f} B",
            "Mosquitto's CPU, for each exchange": f"{1e3 * broker_seconds / len(entries):.2f} ms",
        }
    print_table([f"`default`, {devices:,} devices, cohort {devices // 10}", "measured"], rows.items())


def show_connections(shrink: int) -> None:
    """Mosquitto as `fleet serve` configures it: TLS, a certificate and access rules for each board."""
    names = [f"b{number}" for number in range(250 // shrink)]
    fleet = changes.found_with_own_broker("127.0.0.1", free_port())
    changes.add(fleet, names)
    topics = fleet.address.topics
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, text in broker_files(fleet).items():
            (folder / name).write_text(text)
        command = [find_mosquitto(), "-c", CONFIG]
        broker = stack.enter_context(psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        stack.callback(broker.kill)
        wait_for(lambda: is_listening(fleet.address.port), "Mosquitto")

        def connect(login: object, *subscriptions: str) -> Peer:
            peer = Peer(replace(fleet.address, login=login), *subscriptions)
            stack.callback(peer.vanish)
            return peer

        hub = connect(fleet.login_for("coordinator"), topics.up("+"))
        resident, seconds = broker.memory_info().rss, cpu_seconds(broker)
        boards = {one: connect(fleet.bundle(one).login, topics.down(one), topics.everyone) for one in names}
        connecting, seconds = cpu_seconds(broker) - seconds, cpu_seconds(broker)
        for name, board in [*boards.items()] * 4:
            hub.publish(topics.down(name), bytes(_MESSAGE_BYTES))
            board.publish(topics.up(name), bytes(_MESSAGE_BYTES))
        if len(hub.catch_up()) != 4 * len(names):
            raise RuntimeError("the broker lost messages")
        exchanging, resident = cpu_seconds(broker) - seconds, broker.memory_info().rss - resident
    print_table(
        [f"Mosquitto with TLS, {len(names)} boards", "measured"],
        [
            ("memory for each connection", f"{resident / len(names) / 1024:.0f} KB"),
            ("CPU to connect a board", f"{1e3 * connecting / len(names):.1f} ms"),
            ("CPU for an exchange of 2 KB each way", f"{1e3 * exchanging / (4 * len(names)):.2f} ms"),
        ],
    )
