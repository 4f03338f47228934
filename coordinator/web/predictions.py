"""The latest predictions of the boards that publish theirs to TOPIC/NAME."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from coordinator.errors import RunError
from replay.errors import DataError
from wire.address import Address, is_name
from wire.errors import LinkError
from wire.mqtt import MqttNetwork
from wire.prediction import SharedPrediction

# Gives the broker, and the topic with a + for the board's name, for as long as they may be used.
Source = Callable[[], contextlib.AbstractContextManager[tuple[Address, str]]]

_MOST_DEVICES = 10_000
_LABELS_KEPT = 30
_RETRY_SECONDS = 2.0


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

    def __init__(self, source: Source, url: str | None) -> None:
        self.url = url  # of a topic that the user named; None for a fleet's own
        self.trouble = "not connected yet"
        self.latest: dict[str, Prediction] = {}
        self._source, self._closed = source, threading.Event()
        self._thread = threading.Thread(target=self._keep_listening, name="predictions", daemon=True)
        self._thread.start()

    def connected(self) -> None:
        self.trouble = ""

    def received(self, topic: str, payload: bytes) -> None:
        device = topic.rpartition("/")[2]
        earlier = self.latest.get(device)
        if not is_name(device) or (not earlier and len(self.latest) >= _MOST_DEVICES):
            return
        try:
            published = msgspec.json.decode(payload, type=SharedPrediction)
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
        self._closed.set()
        self._thread.join(timeout=3)

    def _keep_listening(self) -> None:
        while not self._closed.is_set():
            try:
                with self._source() as (broker, topic), contextlib.closing(MqttNetwork(broker)) as network:
                    network.link(f"dashboard-{secrets.token_hex(6)}", [topic], self)
                    network.start()
                    while not self._closed.is_set():
                        network.work(0.2)
            except (DataError, LinkError, OSError, RunError) as error:
                self.trouble = str(error)
                self._closed.wait(_RETRY_SECONDS)
