"""A large fleet through Mosquitto: a whole run, the cost of a round, and the cost of a connection."""

import contextlib
import logging
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

import sparsefleet
from benchmarks.scale_parts import MB, cpu_seconds, mosquitto, print_table, simulate
from coordinator.enrolment import changes
from coordinator.enrolment.broker_files import CONFIG, broker_files
from coordinator.enrolment.serve import find_mosquitto
from coordinator.store import FILE_NAME, open_store
from coordinator.strategies.ca_afp import CaAfp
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
            "audit": audit.problems[0] if audit.problems else "reconciles",
            "exchanges": f"{len(entries):,}, {sum(one.outcome != 'answered' for one in entries)} unanswered",
            "bytes on the wire": f"{audit.bytes.wire / MB:.1f} MB",
            "of those, repeats": f"{audit.bytes.items['repeats']:,} B",
            "a training's request and reply": f"{down:,.0f} B and {up:,.0f} B",
            "run.db, for each exchange": f"{(out / FILE_NAME).stat().st_size / len(entries):.0f} B",
            "Mosquitto's CPU, for each exchange": f"{1e3 * broker_seconds / len(entries):.2f} ms",
        }
    print_table([f"`default`, {devices:,} devices, cohort {devices // 10}", "measured"], rows.items())


@dataclass(frozen=True)
class Rounds:
    seconds: dict[int, float]  # by cohort: the coordinator's median CPU time for a round, over all threads
    coordinator_bytes: int  # resident after the last round


class _Enough(Exception):
    pass


def time_rounds(devices: int, cohorts: Sequence[int], repeats: int) -> Rounds:
    """The first rounds of `default`, taking the cohort sizes in turn. The devices are other processes."""
    sizes, ends = [cohorts[0], *cohorts * repeats], []

    class Varying(CaAfp):
        def cohort(self, number: int) -> list[str]:
            return self._draw(self.devices, sizes[number - 1], number)

    def note_round(record: logging.LogRecord) -> bool:
        if hasattr(record, "round"):
            ends.append((time.process_time(), psutil.Process().memory_info().rss))
            if len(ends) == len(sizes):
                raise _Enough
        return record.levelno > logging.INFO

    log = logging.getLogger("sparsefleet.coordinator")
    with contextlib.ExitStack() as stack:
        folder, broker = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(mosquitto())
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeFilter, note_round)
        log.setLevel(logging.INFO)
        log.addFilter(note_round)
        stack.enter_context(contextlib.suppress(_Enough))
        options = {"devices": devices, "workers": 1, "broker": broker.url, "strategy": Varying}
        sparsefleet.simulate("synthetic", folder, settings={"epochs": 1}, **options)
    taken = np.diff([seconds for seconds, _ in ends]).reshape(repeats, len(cohorts))
    return Rounds(dict(zip(cohorts, np.median(taken, axis=0).tolist(), strict=True)), ends[-1][1])


def show_rounds(shrink: int) -> None:
    def rows(devices: int, cohorts: Sequence[int], repeats: int) -> list[list[str]]:
        rounds = time_rounds(devices // shrink, [max(size // shrink, 1) for size in cohorts], repeats)
        return [
            [f"{devices // shrink:,}", str(size), f"{1e3 * seconds:.0f} ms", f"{1e3 * seconds / size:.2f} ms"]
            for size, seconds in rounds.seconds.items()
        ]

    print_table(
        ["enrolled", "drawn", "coordinator's CPU a round", "for each device drawn"],
        rows(1000, [25, 50, 100, 200, 400], 3) + rows(100, [100], 7) + rows(4000, [100], 7),
    )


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
