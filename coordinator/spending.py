"""What is left of each device's budget. TLS and keep-alives count against it."""

import time
from collections import Counter
from collections.abc import Iterable

from coordinator.ledger import Entry
from wire.meter import PING_BYTES, TLS_RECORD_BYTES, with_overheads
from wire.mqtt import KEEP_ALIVE_SECONDS


class Spending:
    """A budget of 0 is none."""

    def __init__(self, budget: int, earlier: Iterable[Entry]) -> None:
        self._budget = budget
        self._counted: Counter[str] = Counter()
        self._uncounted: Counter[str] = Counter()  # its last reply, and exchanges that got none
        self._largest = 0  # exchange so far, which is what a lost one is taken to have cost
        self._last_reply: dict[str, float] = {}
        for entry in earlier if budget else ():
            self.add(entry)
        self._last_reply.clear()  # whether a board was on meanwhile, only its own count can tell

    def add(self, entry: Entry) -> None:
        device = entry.device
        if entry.traffic is None:
            self._uncounted[device] += self._largest if entry.outcome == "lost" else 0
            return
        self._largest = max(self._largest, entry.down.packets + entry.up.packets)
        # A count that starts anew will never include what came before it.
        self._counted[device] += entry.traffic.total + (0 if entry.continues else self._uncounted[device])
        self._uncounted[device] = entry.up.packets + 2 * TLS_RECORD_BYTES
        self._last_reply[device] = entry.time

    def left(self, device: str) -> int | None:
        if not self._budget:
            return None
        now = time.time()
        pings = int(max(now - self._last_reply.get(device, now), 0) / KEEP_ALIVE_SECONDS)
        idle = pings * (PING_BYTES + 2 * TLS_RECORD_BYTES)
        return max(self._budget - self._counted[device] - self._uncounted[device] - idle, 0)

    def allows(self, device: str, packet_bytes: int) -> bool:
        left = self.left(device)
        return left is None or with_overheads(packet_bytes) <= left
