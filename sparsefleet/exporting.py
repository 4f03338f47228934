"""Writes the finished models of a run, or of a board's state folder, as files for stock runtimes."""

import logging
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from edge_client.state import Trained
from export.board.files import Format, export_model
from export.board.runtime import Classifier
from export.errors import ModelError
from replay.durable import write_atomically
from sparsefleet.errors import UsageError, require_extra
from sparsefleet.trained import load_trained

Precision = Literal["both", "float32", "int8"]

_log = logging.getLogger(__name__)


def export(
    run: Path | str,
    out: Path | str,
    *,
    format: Format = "onnx",
    precision: Precision = "both",
    overwrite: bool = False,
) -> list[Path]:
    """Writes NAME.FORMAT and NAME.int8.FORMAT for each model, and returns all the files that they need.

    If a file exists with other content, nothing is written unless `overwrite` is set.
    """
    for name, given, known in (("format", format, Format), ("precision", precision, Precision)):
        if given not in get_args(known):
            raise UsageError(f"unknown {name} {given!r}: use one of {', '.join(get_args(known))}")
    if format == "tflite":
        require_extra("tflite")
    folder = Path(out)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; the models need a folder")
    files = {
        folder / file_name: data
        for name, trained in load_trained(Path(run)).items()
        for file_name, data in _files_of(name, trained, format, precision).items()
    }

    changed = [path for path, data in files.items() if not (path.is_file() and path.read_bytes() == data)]
    if not overwrite and (taken := [path for path in changed if path.exists()]):
        raise UsageError(f"{taken[0]} exists with other content: choose another folder, or pass --overwrite")
    folder.mkdir(parents=True, exist_ok=True)
    for path in changed:
        write_atomically(path, files[path])
    return list(files)


def model_file(run: Path, name: str, format: Format, precision: Precision) -> tuple[str, bytes]:
    """The name and content of one file that `export` writes."""
    if format == "tflite":
        require_extra("tflite")
    if not (trained := load_trained(run).get(name)):
        raise UsageError(f"the run has no model {name}")
    return next(iter(_files_of(name, trained, format, precision).items()))


def _files_of(name: str, trained: Trained, format: Format, precision: Precision) -> dict[str, bytes]:
    models = {}
    if precision != "int8":
        models[name] = export_model(trained.model, trained.metadata, format=format)
    if precision != "float32":
        try:
            models[f"{name}.int8"] = export_model(
                trained.model, trained.metadata, format=format, ranges=trained.ranges
            )
        except ModelError as error:
            if precision == "int8":
                raise ModelError(f"{name}: {error}") from error
            _log.warning("%s has no int8 file: %s", name, error)

    files = {}
    for stem, data in models.items():
        _try_out(data)
        files[f"{stem}.{format}"] = data
        if format == "tflite":
            files[f"{stem}.labels.txt"] = "".join(f"{label}\n" for label in trained.task.labels).encode()
    return files


def _try_out(data: bytes) -> None:
    """A model that its runtime refuses should fail here, not in the field."""
    classifier = Classifier.from_bytes(data)
    classifier.predict(np.zeros((1, classifier.window, classifier.channels), np.float32))
