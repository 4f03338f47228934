"""A device's live half. It shares nothing with the half that trains but the state folder."""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from edge_client.live.classifier import LoadedModel, Prediction
from edge_client.live.endpoints import Endpoint
from edge_client.live.inputs import Input, PipeInput, TopicInput
from edge_client.live.line_classifier import LineClassifier
from edge_client.live.loading import LiveModelFollower
from edge_client.live.outbox import Outbox
from edge_client.live.publisher import Publisher
from edge_client.live.sharing import Sharing
from edge_client.state import StateFolder
from learn.errors import LearnError

log = logging.getLogger("sparsefleet.live")

_STDIN, _STDOUT = 0, 1
_POLL_SECONDS = 0.1
_LAST_WAIT_SECONDS = 1.0
_LINES_PER_WRITE = 20  # about what a pipe takes in one piece
_ENCODER = msgspec.json.Encoder()

Share = Callable[[bytes], object]  # must not wait


class LiveSettings(msgspec.Struct):
    state: str
    samples: Endpoint | None = None  # None: standard input
    publish: Endpoint | None = None
    share: bool = False  # with the fleet's dashboard
    serves_runs: bool = False  # then a run may yet bring a model, and an error would only restart this


def classify_live(settings: LiveSettings, stop: threading.Event, share: Share | None = None) -> None:
    """Returns when the input ends, when nobody is left to take the predictions, or at `stop`."""
    lines = LineClassifier(outlast_refusals=settings.serves_runs)
    with contextlib.ExitStack() as stack:
        follower = LiveModelFollower(StateFolder(Path(settings.state)), stop)
        stack.callback(follower.join)
        stack.callback(stop.set)
        if follower.latest is None:
            log.info("no model in %s yet: discarding the input until a run leaves one", settings.state)
        # A slow reader holds the stream back and loses nothing; a slow network never holds it back.
        outboxes = [Outbox("standard output", _write_out, patience=1.0, at_once=_LINES_PER_WRITE)]
        if settings.publish:
            publisher = stack.enter_context(contextlib.closing(Publisher(settings.publish, math.inf)))
            outboxes.append(Outbox(str(settings.publish), publisher.send, patience=0.0))
        source: Input = TopicInput(settings.samples) if settings.samples else PipeInput(_STDIN)
        stack.callback(source.close)
        stack.callback(_sum_up, lines, outboxes)
        _pump(source, follower, lines, outboxes, share, stop)
        while not (outboxes[0].flush(_POLL_SECONDS) or stop.is_set()):
            pass
        if not (lines.has_model or settings.serves_runs):
            raise LearnError(f"nothing was classified: {settings.state} has no usable model")


def _pump(
    source: Input,
    follower: LiveModelFollower,
    lines: LineClassifier,
    outboxes: list[Outbox],
    share: Share | None,
    stop: threading.Event,
) -> None:
    in_use: LoadedModel | None = None
    data: bytes | None = b""
    sharing = Sharing()
    while data is not None and not stop.is_set() and (share or not all(one.broken for one in outboxes)):
        data = source.read(_POLL_SECONDS)
        if (latest := follower.latest) and latest is not in_use:
            lines.use(in_use := latest)
            log.info("live model: %s (task %s)", latest.id, latest.task.name)
        if predictions := lines.finish() if data is None else lines.feed(data):
            encoded = list(map(as_line, predictions))
            for outbox in outboxes:
                outbox.put(encoded)
        if share and (line := sharing.due(predictions, time.monotonic())):
            share(line)


def as_line(prediction: Prediction) -> bytes:
    prediction.confidence = round(prediction.confidence, 4)
    return _ENCODER.encode(prediction) + b"\n"


def _write_out(lines: bytes) -> None:
    """Not through sys.stdout, whose lock a stuck write would still hold when the program exits."""
    while lines:
        lines = lines[os.write(_STDOUT, lines) :]


def _sum_up(lines: LineClassifier, outboxes: list[Outbox]) -> None:
    for outbox in outboxes:
        outbox.flush(_LAST_WAIT_SECONDS)
        if outbox.undelivered:
            log.warning("warning: %d predictions did not reach %s", outbox.undelivered, outbox.name)
    log.info(
        "the live stream has ended: %d windows, %d lines skipped", lines.windows, lines.bad_lines.total()
    )
