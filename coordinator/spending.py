"""What a run has cost each device so far, erring high: TLS and keep-alives are included."""

from collections import Counter
from collections.abc import Iterable

from coordinator.ledger import Entry
from wire.mqtt import KEEP_ALIVE_SECONDS

PING_BYTES = 4  # a ping and its answer
TLS_RECORD_BYTES = 22  # what TLS 1.3 adds to each write of up to 16 KiB


class Spending:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._counted: Counter[str] = Counter()
        self._uncounted: Counter[str] = Counter()  # its last reply, and requests that got none
        self._last_reply: dict[str, float] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        device = entry.device
        if entry.traffic is None:
            self._uncounted[device] += entry.bound // 2  # the bound allows for each packet twice
            return
        # A count that starts anew will never include what came before it.
        self._counted[device] += entry.traffic.total + (0 if entry.continues else self._uncounted[device])
        self._uncounted[device] = entry.up.packets + 2 * TLS_RECORD_BYTES
        self._last_reply[device] = entry.time

    def of(self, device: str, now: float) -> int:
        pings = int(max(now - self._last_reply.get(device, now), 0) / KEEP_ALIVE_SECONDS)
        return self._counted[device] + self._uncounted[device] + pings * (PING_BYTES + 2 * TLS_RECORD_BYTES)
