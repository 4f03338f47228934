"""The latest predictions of the boards that publish theirs to TOPIC/NAME."""

import math
import threading
import time
from dataclasses import dataclass
from typing import Annotated

import msgspec

from wire.address import Address, is_name
from wire.errors import LinkError
from wire.mqtt import MqttNetwork

_MOST_DEVICES = 10_000
_LABELS_KEPT = 30

_Text = Annotated[str, msgspec.Meta(max_length=200)]


class _Published(msgspec.Struct):
    label: _Text
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)]
    model: _Text
    truth: _Text | None = None


@dataclass(frozen=True, kw_only=True)
class Prediction:
    device: str
    time: float  # when it arrived
    label: str
    confidence: float
    truth: str | None
    model: str
    count: int  # from this device, since the dashboard started
    recent: list[str]  # labels, the latest last


class Predictions:
    """Whoever may publish on that broker is believed, so all of it is bounded."""

    def __init__(self, broker: Address, topic: str) -> None:
        self.source, self.trouble = f"{broker}/{topic}", "not connected yet"
        self.latest: dict[str, Prediction] = {}
        self._network = MqttNetwork(broker, math.inf)
        self._network.link(f"dashboard-{time.time_ns():x}", [f"{topic}/+"], self)
        self._network.start()
        threading.Thread(target=self._note_failures, name="predictions", daemon=True).start()

    def connected(self) -> None:
        self.trouble = ""

    def received(self, topic: str, payload: bytes) -> None:
        device = topic.rpartition("/")[2]
        earlier = self.latest.get(device)
        if not is_name(device) or (not earlier and len(self.latest) >= _MOST_DEVICES):
            return
        try:
            published = msgspec.json.decode(payload, type=_Published)
        except (ValueError, RecursionError, msgspec.DecodeError):
            return
        self.latest[device] = Prediction(
            device=device,
            time=time.time(),
            count=earlier.count + 1 if earlier else 1,
            recent=[*(earlier.recent if earlier else ()), published.label][-_LABELS_KEPT:],
            **msgspec.structs.asdict(published),
        )

    def close(self) -> None:
        self._network.close()

    def _note_failures(self) -> None:
        while not self._network.closing:
            try:
                self._network.work(1)
            except LinkError as error:
                self.trouble = str(error)
