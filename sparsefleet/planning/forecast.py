"""From a rehearsal's ledger to a run's bytes and time on a real link."""

import math
import ssl
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_high

import msgspec

from coordinator.ledger import Entry
from sparsefleet.planning.rehearsal import Rehearsal
from wire.meter import PING_BYTES, PUBACK_BYTES, TLS_RECORD_BYTES
from wire.mqtt import KEEP_ALIVE_SECONDS
from wire.seal import TAG_BYTES
from wire.transfer import CHUNK_BYTES, WINDOW_CHUNKS

# Estimates, for short names and the certificates of `fleet init`.
_CONNECTING_BYTES = 105
# From 3.5, OpenSSL also offers a post-quantum key. The boards' version is taken to be this machine's.
_HANDSHAKE_BYTES = 5600 if ssl.OPENSSL_VERSION_INFO >= (3, 5) else 4200
_TLS_RECORD_SIZE = 2**14


@dataclass(frozen=True)
class Conditions:
    """Each device's own link, and its speed."""

    bits_per_second: float = math.inf
    round_trip_seconds: float = 0.0
    step_seconds: float = 0.0  # of training, on one batch
    fleet: bool = False  # with TLS, and keys that tag each frame


class Forecast(msgspec.Struct, kw_only=True):
    rounds: int
    asked_rounds: int  # more than `rounds`, if the budget cut them
    wire: int  # as `bytes.wire` will count it
    tls: int
    by_device: dict[str, int]  # TLS included
    by_round: list[int]  # the most for one device; the last is for fine-tuning and testing
    spent_before: list[int]  # each round, by the median one of its devices
    seconds: float


def forecast(rehearsal: Rehearsal, conditions: Conditions, rounds: int) -> Forecast:
    wire: Counter[tuple[str, int]] = Counter()
    tls: Counter[tuple[str, int]] = Counter()
    seconds = 0.0
    for batch in _batches(rehearsal.entries):
        slowest = 0.0
        for entry in batch:
            own, wrapping = _cost(entry, conditions.fleet)
            wire[entry.device, entry.round] += own
            tls[entry.device, entry.round] += wrapping
            windows = sum(side.packets // (CHUNK_BYTES * WINDOW_CHUNKS) for side in (entry.down, entry.up))
            needed = 8 * (own + wrapping) / conditions.bits_per_second
            needed += (1 + windows) * conditions.round_trip_seconds
            slowest = max(slowest, needed + rehearsal.steps[entry.exchange] * conditions.step_seconds)
        seconds += slowest

    pings = int(seconds / KEEP_ALIVE_SECONDS)
    for device in {device for device, _ in wire}:
        wire[device, 0] += _CONNECTING_BYTES + pings * PING_BYTES
        tls[device, 0] += conditions.fleet * (_HANDSHAKE_BYTES + 2 * pings * TLS_RECORD_BYTES)
    both: Counter[tuple[str, int]] = wire + tls
    by_stand_in: Counter[str] = Counter()
    by_round = [0] * (rounds + 2)
    spent: list[list[int]] = [[] for _ in by_round]
    for (device, number), count in sorted(both.items()):
        spent[number].append(by_stand_in[device])
        by_stand_in[device] += count
        by_round[number] = max(by_round[number], count)
    parts = rehearsal.parts
    by_device = {device: count for one, count in by_stand_in.items() for device in parts[one]}

    def of_the_fleet(counts: Counter[tuple[str, int]]) -> int:
        return sum(count * len(parts[one]) for (one, _), count in counts.items())

    return Forecast(
        rounds=rounds,
        asked_rounds=rounds,
        wire=of_the_fleet(wire),
        tls=of_the_fleet(tls),
        by_device=dict(sorted(by_device.items())),
        by_round=by_round[1:],
        spent_before=[median_high(own or [0]) for own in spent[1:-1]],
        seconds=seconds,
    )


def _cost(entry: Entry, fleet: bool) -> tuple[int, int]:
    """Its MQTT bytes, and what TLS adds."""
    if entry.traffic is None:
        return 0, 0
    counts = entry.traffic.down, entry.traffic.up
    own = entry.down.packets + entry.up.packets + sum(count.total - count.messages for count in counts)
    frames = sum(count.acks for count in counts) // PUBACK_BYTES
    if not fleet:
        return own, 0
    return own + frames * TAG_BYTES, (2 * frames + own // _TLS_RECORD_SIZE) * TLS_RECORD_BYTES


def _batches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """The exchanges that run side by side. The next ones wait for the slowest."""
    batch: dict[str, Entry] = {}
    for entry in entries:
        if batch and (entry.device in batch or entry.round != next(iter(batch.values())).round):
            yield list(batch.values())
            batch = {}
        batch[entry.device] = entry
    yield list(batch.values())
