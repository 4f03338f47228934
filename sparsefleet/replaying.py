"""Streams stored data through a model, or to a running device."""

import contextlib
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from edge_client.live.classifier import LoadedModel, StreamClassifier
from export.board.runtime import Classifier
from export.errors import ModelError
from replay.csv_import.options import ImportOptions
from replay.lines import format_header, format_lines
from replay.pacing import Pacer, Pacing
from replay.splits import Method
from replay.stream import Stream
from replay.stream_report import Replayed, Row, rows_to_csv
from replay.stream_sources import Selection, Source, Training, select_streams
from sparsefleet.errors import UsageError

if TYPE_CHECKING:
    from export.board.files import Format

log = logging.getLogger("sparsefleet.replay")

PathLike = str | os.PathLike[str]

_SEND_SECONDS = 0.01  # faster samples go out in groups
_MOST_SAMPLES_SENT_AT_ONCE = 256


@dataclass(frozen=True)
class Models:
    """One model, or a run's model for each cluster."""

    usual: LoadedModel
    of_device: dict[str, LoadedModel] = field(default_factory=dict)  # by name, and by origin

    def own(self, stream: Stream) -> LoadedModel | None:
        """The model of the cluster in which the stream's subject trained."""
        keys = (*stream.groups, stream.device, stream.subject)
        return next((self.of_device[key] for key in keys if key in self.of_device), None)

    @property
    def training(self) -> Training:
        metadata = self.usual.runtime.metadata
        try:
            split, seed, origins = msgspec.convert(
                [metadata.get(key) for key in ("split", "seed", "origins")],
                tuple[Method, int, frozenset[str]],
            )
        except msgspec.ValidationError:
            raise ModelError("the model does not name its split: use one from `sparsefleet export`") from None
        return Training(self.usual.task, split, seed, origins)


def open_models(model: PathLike, format: "Format | None" = None) -> Models:
    path = Path(model).expanduser()
    if path.is_dir():
        return _models_in(path, format or "onnx")
    loaded = LoadedModel.of(Classifier.from_file(path))
    if format not in (None, loaded.runtime.format):
        raise UsageError(f"{path} is no {format} file: give one that is, or the run's folder")
    return Models(loaded)


def _models_in(folder: Path, format: "Format") -> Models:
    # These need onnxruntime, which a board that replays a .tflite file may lack.
    from coordinator.store import FILE_NAME
    from edge_client.live.loading import load
    from sparsefleet.trained import clusters_of, load_trained

    models = [load(trained, format) for trained in load_trained(folder).values()]
    if not (folder / FILE_NAME).is_file():
        return Models(models[0])
    of_device = {key: models[cluster] for key, cluster in clusters_of(folder).items()}
    return Models(of_device.pop(""), of_device)


def replay(
    model: PathLike,
    data: PathLike,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    format: "Format | None" = None,
    subject: str | None = None,
    everything: bool = False,
    hold_out: int = 0,
    devices: int | None = None,
    reading: ImportOptions | None = None,
    speed: float = 1.0,
    jitter_ms: float = 0.0,
    loss: float = 0.0,
    seed: int = 0,
    show: Callable[[Row], object] = lambda row: None,
) -> Replayed:
    """`speed=math.inf` is flat out. `out` is the CSV file to write. Ctrl-C returns what there is so far."""
    pacing = Pacing(speed, jitter_ms, loss, seed)
    models = open_models(model, format)
    selection = select_streams(
        Source(os.fspath(data), subject, everything, hold_out, reading, devices), models.training
    )
    pacer, replayed = Pacer(pacing, selection.task.rate_hz), Replayed()
    with rows_to_csv(Path(out), overwrite) if out else contextlib.nullcontext(lambda row: None) as write:
        _announce(selection, pacer)
        _announce_models(Path(model), models, selection)

        def take(row: Row) -> None:
            replayed.rows.append(row)
            write(row)
            show(row)

        try:
            _classify(selection, models, pacer, replayed, take)
        except KeyboardInterrupt:
            replayed.interrupted = True
    replayed.lost = pacer.lost
    return replayed


def _classify(
    selection: Selection, models: Models, pacer: Pacer, replayed: Replayed, take: Callable[[Row], None]
) -> None:
    allowed = pacer.seconds_for(selection.task.step)  # until the next window is complete
    classifier = StreamClassifier(models.usual)
    for stream in selection.streams:
        classifier.use(models.own(stream) or models.usual)
        for block, sampled, arrived in pacer.deliver(stream, lambda: classifier.missing):
            predictions = classifier.push(block)
            now = time.perf_counter()
            replayed.samples += len(block.samples)
            for each in predictions:
                timing = 1000 * (now - arrived), now - sampled > allowed
                take(
                    Row(
                        stream.subject,
                        each.time,
                        each.label,
                        each.confidence,
                        each.truth,
                        *timing,
                        each.model,
                    )
                )


def send(selection: Selection, pacing: Pacing, write: Callable[[bytes], object]) -> Replayed:
    """Gives `write` whole lines of the live format, as they fall due."""
    task = selection.task
    pacer, replayed = Pacer(pacing, task.rate_hz), Replayed()
    at_once = _MOST_SAMPLES_SENT_AT_ONCE
    if not pacer.is_flat_out:
        at_once = max(1, int(min(at_once, _SEND_SECONDS / pacer.seconds_for(1))))
    _announce(selection, pacer)
    try:
        for stream in selection.streams:
            for block, _, _ in pacer.deliver(stream, lambda: at_once):
                # A header is a gap too, so it can go with every gap, for a device that starts to listen late.
                header = format_header(task, timed=block.times is not None, labelled=True) * block.after_gap
                block.label, block.after_gap = block.label or "", False
                write(header + format_lines(block))
                replayed.samples += len(block.samples)
    except KeyboardInterrupt:
        replayed.interrupted = True
    replayed.lost = pacer.lost
    return replayed


def _announce_models(path: Path, models: Models, selection: Selection) -> None:
    if not models.of_device:
        return
    own = path / "devices" / "NAME" if (path / "devices").is_dir() else "its state folder"
    log.info("models    the run's, before fine-tuning; a device's own is in %s", own)
    strangers = [stream.subject for stream in selection.streams if not models.own(stream)]
    if strangers and len({model.id for model in models.of_device.values()}) > 1:
        log.info(
            "models    the largest cluster's stands in for %s: no device of the run has that name or data "
            "(if the run was given --devices, repeat it)",
            ", ".join(strangers[:10]) + ", ..." * (len(strangers) > 10),
        )


def _announce(selection: Selection, pacer: Pacer) -> None:
    samples, subjects = sum(stream.samples for stream in selection.streams), len(selection.streams)
    whose = selection.streams[0].subject if subjects == 1 else f"{subjects:,} subjects"
    pace = (
        "flat out" if pacer.is_flat_out else f"in {pacer.seconds_for(samples):,.0f} s (--speed changes that)"
    )
    log.info("data      %s", selection.description)
    log.info("stream    %s samples of %s, %s", f"{samples:,}", whose, pace)
