"""The board's engine: a training graph on stock ONNX Runtime."""

import logging
import os
import resource
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime

from learn.errors import LearnError
from learn.graph import Graph
from learn.graph_dropout import draw_mask
from learn.graph_format import FIRST_MASK, LABELS, WEIGHTS, WINDOWS
from learn.graph_onnx import logits_model, training_model, value_name
from learn.layout import Floats, Labels

log = logging.getLogger("sparsefleet.engine")

PROVIDERS_VARIABLE = "SPARSEFLEET_PROVIDERS"
CPU = "CPUExecutionProvider"
# By default CUDA rounds matrix products to TF32, which has a 10-bit mantissa.
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}

_WEIGHTS, _WINDOWS, _LABELS = map(value_name, (WEIGHTS, WINDOWS, LABELS))
_FATAL_ONLY = 4
# A product that reads its left side transposed takes longer than the transposing and the product together.
_SLOWER_FUSIONS = frozenset({"MatmulTransposeFusion"})
_VECTOR_BYTES = 16


class OnnxEngine:
    """Implements `learn.engine.Engine`. It keeps nothing between calls, so devices may share one."""

    def __init__(self, graph: Graph, threads: int = 1) -> None:
        program = graph.program
        self.graph = graph
        self._training = _session_on_wanted_provider(training_model(program), threads)
        self.provider = self._training.provider
        self._inference = Session(logits_model(program), threads, [self.provider])
        self._dropouts = {
            value_name(number): each for number, each in enumerate(program.dropouts, FIRST_MASK)
        }
        # A single 1 broadcasts over the layer.
        self._no_dropout = {
            name: np.ones((1,) * len(each.shape), np.float32) for name, each in self._dropouts.items()
        }

    def loss_and_grad(
        self, weights: Floats, windows: Floats, labels: Labels, dropout: np.random.Generator | None
    ) -> tuple[float, Floats]:
        batch = len(windows)
        # The graph would broadcast a lone label, and count a negative one from the last class.
        if batch == 0 or len(labels) != batch or labels.min() < 0:
            raise LearnError("a batch needs at least one window, and a label of 0 or more for each window")
        inputs = {_WEIGHTS: weights, _WINDOWS: _aligned(windows), _LABELS: labels, **self._no_dropout}
        if dropout is not None:
            for name, layer in self._dropouts.items():
                inputs[name] = draw_mask(layer, batch, dropout)
        loss, gradient = self._training.run(inputs)
        return loss.item(), gradient

    def logits(self, weights: Floats, windows: Floats) -> Floats:
        if len(windows) == 0:
            return np.empty((0, self.graph.classes), np.float32)
        return self._inference.run({_WEIGHTS: weights, _WINDOWS: _aligned(windows)})[0]


def wanted_providers() -> list[str]:
    """In order of preference. Empty if the environment names none."""
    return os.environ.get(PROVIDERS_VARIABLE, "").replace(",", " ").split()


def _session_on_wanted_provider(model: bytes, threads: int) -> "Session":
    wanted = wanted_providers()
    usable = [name for name in wanted if name in onnxruntime.get_available_providers()]
    session = _accelerated(model, threads, usable) if usable and usable[0] != CPU else None
    session = session or Session(model, threads)
    if wanted:
        _announce(session.provider, wanted[0])
    return session


def _accelerated(model: bytes, threads: int, providers: Sequence[str]) -> "Session | None":
    # A GPU's driver maps far more than it uses, which `device --memory` may count. So that limit is
    # lifted, and comes back if the provider does not start.
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (limits[1], limits[1]))
    try:
        if (session := Session(model, threads, providers)).provider != CPU:
            return session
    except LearnError as error:
        log.warning("%s did not start: %s", providers[0], error)
    resource.setrlimit(resource.RLIMIT_DATA, limits)
    return None


@cache
def _announce(provider: str, preferred: str) -> None:
    instead = "" if provider == preferred else f", not on {preferred}: see `sparsefleet doctor`"
    log.info("training on %s%s", provider, instead)


def _aligned(windows: Floats) -> Floats:
    """The order of the runtime's sums, and so their rounding, depends on the input's alignment."""
    return windows.copy() if windows.ctypes.data % _VECTOR_BYTES else windows


class Session:
    """A quiet session whose faults are LearnErrors. The runtime's own share no base class but Exception."""

    def __init__(self, model: bytes, threads: int, providers: Sequence[str] = (CPU,)) -> None:
        options = quiet_options(threads)
        # Memory plans, one block for each batch size, nearly double the working memory for little speed.
        options.enable_mem_pattern = False
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        self._session = open_session(model, options, providers)
        self.provider: str = self._session.get_providers()[0]  # the runtime drops those that fail to load
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._options = onnxruntime.RunOptions()
        self._options.log_severity_level = _FATAL_ONLY

    def run(self, inputs: dict[str, Any]) -> list[Floats]:
        try:
            outputs: list[Floats] = self._session.run(self._outputs, inputs, self._options)
        except Exception as error:
            raise LearnError(f"the model graph cannot run on this batch: {_one_line(error)}") from error
        return outputs


def quiet_options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = _FATAL_ONLY
    return options


def open_session(model: bytes, options: Any, providers: Sequence[str] = (CPU,)) -> Any:
    configured = [(name, _PROVIDER_OPTIONS.get(name, {})) for name in providers]
    try:
        return onnxruntime.InferenceSession(
            model, options, providers=configured, enable_fallback=False, disabled_optimizers=_SLOWER_FUSIONS
        )
    except Exception as error:
        raise LearnError(f"ONNX Runtime cannot load the model graph: {_one_line(error)}") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]
