"""A model is (graph, weights, mask, scaler), named by its digest."""

import hashlib
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from learn.errors import LearnError
from learn.graph import Graph
from learn.layout import Floats
from learn.levels import PER_CLASS
from learn.mask import Mask
from learn.scaler import Scaler

FORMAT_VERSION = 1
DIGEST_BYTES = 8  # on the wire, where it guards against mix-ups rather than forgery


@lru_cache(maxsize=8)
def load_graph(blob: bytes) -> Graph:
    """Checks a graph once, however many devices of this process receive it."""
    return Graph.from_blob(blob)


class Digests(NamedTuple):
    model: bytes
    graph: bytes
    mask: bytes
    scaler: bytes
    weights: bytes


class _Stored(msgspec.Struct):
    format: int
    sha256: str
    graph: bytes
    mask: bytes
    scaler: bytes
    weights: bytes
    pace: list[float] = []
    levels: bytes = b""


class Model:
    """Immutable. The weights are float32, and zero wherever the mask removes them.

    `pace` is how far each tensor moved in its last change, as a root mean square; 0 if unknown. It tells
    a codec how finely to round, and is no part of the digest. For `levels`, see learn.levels.
    """

    def __init__(
        self,
        graph: Graph,
        weights: NDArray[np.floating],
        mask: Mask | None = None,
        scaler: Scaler | None = None,
        pace: Floats | None = None,
        levels: Floats | None = None,
    ) -> None:
        size = graph.layout.size
        self.graph, self.mask, self.scaler = graph, mask or Mask.dense(size), scaler or Scaler()
        if np.shape(weights) != (size,) or self.mask.size != size:
            raise LearnError(f"the network has {size:,} weights, not an array of shape {np.shape(weights)}")
        with np.errstate(over="ignore", invalid="ignore"):
            self.weights = self.mask.apply(np.array(weights, np.float32))
        if not np.isfinite(self.weights).all():
            raise LearnError("training diverged: the weights are no longer finite; lower the learning rate")
        self.weights += 0.0  # turns −0 into 0, so that equal models have equal digests
        self.weights.flags.writeable = False
        self.pace = np.zeros(len(graph.layout.tensors), np.float32) if pace is None else pace
        self.levels = levels
        self.masked_from: bytes | None = None  # digest of weights that the mask alone turns into these

    def with_weights(self, weights: NDArray[np.floating]) -> "Model":
        moved = Model(self.graph, weights, self.mask, self.scaler)
        moved.pace = self.spread_of(moved.weights - self.weights)
        return moved

    def with_levels(self, levels: Floats) -> "Model":
        """The last step in making a personal model, since any other change drops them."""
        return Model(self.graph, self.weights, self.mask, self.scaler, self.pace, levels)

    def with_pace(self, pace: Floats) -> "Model":
        return Model(self.graph, self.weights, self.mask, self.scaler, pace)

    def with_scaler(self, scaler: Scaler) -> "Model":
        return Model(self.graph, self.weights, self.mask, scaler, self.pace)

    def with_mask(self, mask: Mask) -> "Model":
        masked = Model(self.graph, self.weights, mask, self.scaler, self.pace)
        masked.masked_from = self.digests.weights
        return masked

    @cached_property
    def kept_sizes(self) -> NDArray[np.intp]:
        return self.mask.sizes(self.graph.layout)

    def carrier(self, *, dense: bool) -> Mask:
        """The positions that a vector of this model travels with."""
        return Mask.dense(self.mask.size) if dense else self.mask

    def spread_of(self, vector: Floats) -> Floats:
        """Each tensor's root mean square over its kept positions, of a vector that is zero elsewhere."""
        squares = [np.square(vector[span], dtype=np.float64).sum() for _, span in self.graph.layout.spans()]
        spread: Floats = np.sqrt(np.array(squares) / np.maximum(self.kept_sizes, 1)).astype(np.float32)
        return spread

    @cached_property
    def _part_hashes(self) -> list[bytes]:
        parts = (self.graph.blob, self.mask.blob, self.scaler.blob, self.weights.data)
        return [hashlib.sha256(part).digest() for part in parts]

    @property
    def _levels_blob(self) -> bytes:
        return b"" if self.levels is None else self.levels.astype("<f4").tobytes()

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(b"".join([*self._part_hashes, self._levels_blob])).hexdigest()

    @cached_property
    def digests(self) -> Digests:
        return Digests(*(full[:DIGEST_BYTES] for full in (bytes.fromhex(self.sha256), *self._part_hashes)))

    @cached_property
    def trainable(self) -> Mask:
        """The weights that training may move: those kept, unless their module froze them."""
        frozen = [span for tensor, span in self.graph.layout.spans() if tensor.frozen]
        keep = self.mask.keep.copy()
        for span in frozen:
            keep[span] = False
        return Mask(keep) if frozen else self.mask

    @property
    def kernel_size(self) -> int:
        return sum(tensor.size for tensor, _ in self.graph.layout.kernels())

    @property
    def kernel_zeros(self) -> int:
        return sum(int(np.count_nonzero(self.weights[span] == 0)) for _, span in self.graph.layout.kernels())

    def to_bytes(self) -> bytes:
        weights = self.weights.astype("<f4", copy=False).tobytes()
        parts = self.graph.blob, self.mask.blob, self.scaler.blob, weights
        stored = _Stored(FORMAT_VERSION, self.sha256, *parts, self.pace.tolist(), self._levels_blob)
        return msgspec.msgpack.encode(stored)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        try:
            stored = msgspec.msgpack.decode(data, type=_Stored)
            weights, levels = np.frombuffer(stored.weights, "<f4"), np.frombuffer(stored.levels, "<f4")
        except (msgspec.DecodeError, ValueError):
            raise LearnError("a stored model is damaged") from None
        if stored.format != FORMAT_VERSION:
            raise LearnError(f"a stored model has format {stored.format}: upgrade sparsefleet to open it")
        graph = load_graph(stored.graph)
        mask, pace = Mask.from_blob(stored.mask, graph.layout.size), np.array(stored.pace, np.float32)
        model = cls(graph, weights, mask, Scaler(stored.scaler), pace if len(pace) else None)
        if len(levels) == graph.classes * PER_CLASS * graph.channels:
            model = model.with_levels(levels.reshape(graph.classes, PER_CLASS, -1))
        if model.sha256 != stored.sha256:
            raise LearnError("a stored model is damaged")
        return model
