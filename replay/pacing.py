"""Delivers stored samples as a sensor would: in time, somewhat late, or not at all."""

import math
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from replay.errors import DataError
from replay.gaps import longest_step
from replay.lines import Block
from replay.stream import Stream

FLAT_OUT = math.inf
_LONGEST_SLEEP_SECONDS = 60.0


@dataclass(frozen=True)
class Pacing:
    speed: float = 1.0  # times real time
    jitter_ms: float = 0.0  # each sample is late by up to this much of the recording's time
    loss: float = 0.0  # the share of samples that never arrive
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.speed > 0:
            raise DataError(f"the speed must be above 0, or max, not {self.speed:g}")
        if not 0 <= self.jitter_ms < math.inf:
            raise DataError(f"the jitter must be 0 or more milliseconds, not {self.jitter_ms:g}")
        if not 0 <= self.loss < 1:
            raise DataError(f"the loss is a share from 0 to under 1, such as 0.02, not {self.loss:g}")


class Delivery(NamedTuple):
    """The times are those of the block's last sample, on the pacer's clock."""

    block: Block
    sampled: float
    arrived: float  # later, by the jitter


class Pacer:
    def __init__(
        self,
        pacing: Pacing,
        rate_hz: float,
        clock: Callable[[], float] = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.lost = 0
        # Feature records have no rate to keep to.
        self.is_flat_out = pacing.speed == FLAT_OUT or not rate_hz
        self._pacing, self._rate_hz, self._clock, self._sleep = pacing, rate_hz, clock, sleep

    def seconds_for(self, samples: int) -> float:
        """How long that many take to come. Flat out, how long they would take from a real sensor."""
        speed = 1.0 if self.is_flat_out else self._pacing.speed
        return samples / self._rate_hz / speed if self._rate_hz else math.inf

    def deliver(self, stream: Stream, wanted: Callable[[], int]) -> Iterator[Delivery]:
        """Pieces of at most `wanted()` samples, each once its last one has arrived. Gaps take no time."""
        # Apart, so that a subject loses the same samples whatever the jitter and whoever else is replayed.
        entropy = [self._pacing.seed % 2**64, zlib.crc32(stream.subject.encode())]
        losses, delays = (np.random.default_rng([*entropy, use]) for use in (0, 1))
        period = 0.0 if self.is_flat_out else self.seconds_for(1)
        began, sent = self._clock(), 0
        last_kept = last_arrival = -math.inf
        for block in stream.blocks:
            count, accounted = len(block.samples), 0
            kept = np.flatnonzero(losses.random(count) >= self._pacing.loss)
            sampled = began + (sent + kept + 1) * period
            late = delays.random(count)[kept] * self._pacing.jitter_ms / 1000 / self._pacing.speed
            arrivals = np.maximum.accumulate(np.maximum(sampled + late, last_arrival))  # none overtakes
            steps = np.diff(sent + kept, prepend=-math.inf if block.after_gap else last_kept)
            # The rule by which a device finds gaps in the times of its lines.
            gaps = steps > (longest_step(self._rate_hz) * self._rate_hz if self._rate_hz else count + sent)
            for start, stop in pairwise(sorted({0, *np.flatnonzero(gaps).tolist(), len(kept)})):
                while start < stop:
                    # The first sample after a gap goes alone: the reader then knows how many it wants.
                    end = start + 1 if gaps[start] else min(stop, start + wanted())
                    rows = kept[start:end]
                    self.lost += int(rows[-1]) + 1 - accounted - len(rows)
                    accounted = int(rows[-1]) + 1
                    times = None if block.times is None else block.times[rows]
                    piece = Block(block.samples[rows], times, block.label, bool(gaps[start]))
                    yield self._when_due(piece, float(sampled[end - 1]), float(arrivals[end - 1]))
                    start = end
            if len(kept):
                last_kept, last_arrival = sent + int(kept[-1]), arrivals[-1]
            elif block.after_gap:
                last_kept = -math.inf
            self.lost += count - accounted
            sent += count

    def _when_due(self, block: Block, sampled: float, arrived: float) -> Delivery:
        if self.is_flat_out:
            now = self._clock()
            return Delivery(block, now, now)
        while (early := arrived - self._clock()) > 0:
            self._sleep(min(early, _LONGEST_SLEEP_SECONDS))
        return Delivery(block, sampled, arrived)
