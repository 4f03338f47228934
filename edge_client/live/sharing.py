"""Picks the few predictions that a board shares with its fleet's dashboard."""

import math

import msgspec

from edge_client.live.classifier import Prediction
from wire.prediction import SharedPrediction

CHANGE_SECONDS, REPEAT_SECONDS = 2.0, 10.0  # the least time before another label, and before the same


class Sharing:
    def __init__(self) -> None:
        self._waiting: Prediction | None = None
        self._label, self._shared_at = "", -math.inf

    def due(self, predictions: list[Prediction], now: float) -> bytes | None:
        """The latest one as a line, once its time has come. Call it also when there are no new ones."""
        latest = self._waiting = predictions[-1] if predictions else self._waiting
        if not latest:
            return None
        if now - self._shared_at < (REPEAT_SECONDS if latest.label == self._label else CHANGE_SECONDS):
            return None
        self._waiting, self._label, self._shared_at = None, latest.label, now
        shared = SharedPrediction(latest.label, round(latest.confidence, 3), latest.model, latest.truth)
        return msgspec.json.encode(shared) + b"\n"
