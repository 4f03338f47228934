"""Runs an exported file. A runtime is imported only when a file needs it: a board may have just one."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from export.board.tflite_metadata import is_tflite, read_metadata
from export.errors import NEEDS_TFLITE, ModelError, describe
from learn.errors import LearnError
from learn.layout import Floats

_LARGEST_BATCH = 64  # more windows run in parts, which bounds the memory


class Classifier(ABC):
    """Make one with `from_bytes` or `from_file`. It serves one thread at a time."""

    format: ClassVar[str]

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], entries: Mapping[str, str]) -> None:
        """`inputs` and `outputs` are the shapes of the file's tensors."""
        sizes = [size for shape in (*inputs, *outputs) for size in shape[1:]]
        if [len(shape) for shape in (*inputs, *outputs)] != [3, 2] or not all(
            type(size) is int for size in sizes
        ):
            raise ModelError(
                "the model must map windows [batch, time, channel] to probabilities [batch, class]"
            )
        self.window: int = sizes[0]
        self.channels: int = sizes[1]
        self.metadata: dict[str, Any] = {key: _from_json(text) for key, text in entries.items()}
        labels = self.metadata.get("labels", list(range(sizes[2])))
        if not isinstance(labels, list) or len(labels) != sizes[2]:
            raise ModelError(f"the model's `labels` are not a list of its {sizes[2]} classes")
        self.labels: list[str] = list(map(str, labels))

    @staticmethod
    def from_bytes(data: bytes, threads: int = 1) -> "Classifier":
        """Either format; the content tells which."""
        return (_Tflite if is_tflite(data) else _Onnx)(data, threads)

    @staticmethod
    def from_file(path: Path | str, threads: int = 1) -> "Classifier":
        try:
            return Classifier.from_bytes(Path(path).read_bytes(), threads)
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from error

    def predict(self, windows: Floats) -> Floats:
        """From [batch, time, channel], in the sensor's units, to probabilities [batch, class]."""
        # The usual call pays for no checks of ours: the runtime makes its own.
        try:
            if 0 < len(windows) <= _LARGEST_BATCH:
                return self._run(windows)
        except Exception:
            pass
        return self._predict_checked(windows)

    def bound_to(self, window: Floats) -> Callable[[], list[float]]:
        """`predict` for whatever `window` holds at each call. It is one contiguous [1, time, channel]."""
        return lambda: self.predict(window)[0].tolist()

    def _predict_checked(self, windows: Floats) -> Floats:
        windows = np.asarray(windows, np.float32)
        if windows.shape[1:] != (self.window, self.channels):
            raise ModelError(
                f"the model takes windows [batch, {self.window}, {self.channels}], not {list(windows.shape)}"
            )
        probabilities = np.empty((len(windows), len(self.labels)), np.float32)
        try:
            for start in range(0, len(windows), _LARGEST_BATCH):
                part = slice(start, start + _LARGEST_BATCH)
                probabilities[part] = self._run(windows[part])
        except Exception as error:  # the runtimes' errors share no other base class
            raise ModelError(f"the model cannot run on these windows: {describe(error):.300}") from error
        return probabilities

    @abstractmethod
    def _run(self, windows: Floats) -> Floats: ...


class _Onnx(Classifier):
    format = "onnx"

    def __init__(self, data: bytes, threads: int) -> None:
        try:
            from learn.onnx_engine import open_session, quiet_options

            options = quiet_options(threads)
            options.enable_mem_reuse = False  # its checks take time, and the memory plan shares space anyway
            session = open_session(data, options)
        except ImportError as error:
            raise ModelError("an ONNX model needs onnxruntime; install it, or export as tflite") from error
        except LearnError as error:
            raise ModelError(f"this is no TFLite model, and {error}") from error
        inputs, outputs = session.get_inputs(), session.get_outputs()
        entries = session.get_modelmeta().custom_metadata_map
        super().__init__([each.shape for each in inputs], [each.shape for each in outputs], entries)
        self._session, self._input, self._outputs = session, inputs[0].name, [outputs[0].name]
        # A single window goes through arrays that are bound once, which spares most of a call's fixed cost.
        self._window = np.empty((1, self.window, self.channels), np.float32)
        self._result = np.empty((1, len(self.labels)), np.float32)
        self._call_bound = self._bind(self._window)

    def _bind(self, window: Floats) -> Callable[[], None]:
        from onnxruntime import OrtValue

        binding = self._session.io_binding()
        binding.bind_ortvalue_input(self._input, OrtValue.ortvalue_from_numpy(window))
        binding.bind_ortvalue_output(self._outputs[0], OrtValue.ortvalue_from_numpy(self._result))
        return partial(self._session.run_with_iobinding, binding)

    def bound_to(self, window: Floats) -> Callable[[], list[float]]:
        call = self._bind(window)
        read: Callable[[], list[float]] = self._result[0].tolist

        def predict() -> list[float]:
            try:
                call()
            except Exception:
                self._result[...] = self._predict_checked(window)  # which says what is wrong
            return read()

        return predict

    def _run(self, windows: Floats) -> Floats:
        if windows.shape == self._window.shape:
            self._window[...] = windows
            self._call_bound()
            return self._result.copy()
        probabilities: Floats = self._session.run(self._outputs, {self._input: windows})[0]
        return probabilities


class _Tflite(Classifier):
    format = "tflite"

    def __init__(self, data: bytes, threads: int) -> None:
        try:
            self._interpreter = _interpreter_class()(model_content=data, num_threads=threads)
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"the TFLite runtime cannot load the model: {describe(error):.300}") from error
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        super().__init__(
            [each["shape"].tolist() for each in inputs],
            [each["shape"].tolist() for each in outputs],
            read_metadata(data),
        )
        self._input, self._output, self._batch = (
            inputs[0]["index"],
            outputs[0]["index"],
            int(inputs[0]["shape"][0]),
        )

    def _run(self, windows: Floats) -> Floats:
        interpreter = self._interpreter
        if len(windows) != self._batch:
            interpreter.resize_tensor_input(self._input, [len(windows), self.window, self.channels])
            interpreter.allocate_tensors()
            self._batch = len(windows)
        interpreter.set_tensor(self._input, windows)
        interpreter.invoke()
        probabilities: Floats = interpreter.get_tensor(self._output)
        return probabilities


def _interpreter_class() -> Any:
    for package in ("ai_edge_litert", "tflite_runtime"):
        try:
            return import_module(f"{package}.interpreter").Interpreter
        except ImportError:
            continue
    raise ModelError(NEEDS_TFLITE)


def _from_json(text: str) -> Any:
    """Other tools add entries that are plain text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
