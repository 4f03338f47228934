"""Rounds models for the run's codec, and encodes them against what a device already holds."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from learn.model import Model
from wire.codec import Codec
from wire.codec.floats import Held
from wire.messages import Holding

_MOST_REMEMBERED_BYTES = 256 * 2**20
_BYTES_PER_WEIGHT = 6  # with its share of the mask


class Courier:
    """A device whose model is no longer remembered, as after a restart, gets a fresh copy."""

    def __init__(self, codec: Codec) -> None:
        self.codec = codec
        self._sent: dict[bytes, Model] = {}  # by digest, oldest first
        self._encoded: dict[tuple[str, bytes, bytes], bytes] = {}

    def rounded(self, models: Sequence[Model]) -> list[Model]:
        """As devices get them. Rivals share the finest rounding, so that it favours none of them."""
        if self.codec.exact:
            return list(models)
        rounded = []
        for model in models:
            pace = np.min([rival.pace for rival in models if rival.graph.blob == model.graph.blob], axis=0)
            kept = self.codec.rounded(model.mask.kept(model.weights), model.kept_sizes, pace)
            rounded.append(Model(model.graph, model.mask.spread(kept), model.mask, model.scaler, pace))
        return rounded

    @contextlib.contextmanager
    def sharing_work(self) -> Iterator[None]:
        """Within it, devices that hold the same model get the same bytes, which are made once."""
        try:
            yield
        finally:
            self._encoded.clear()

    def weights(self, model: Model, base: Holding | None) -> bytes:
        def encode(held: Model | None) -> bytes:
            older = model.mask.kept(held.weights) if held else None
            return self.codec.encode_weights(model.mask.kept(model.weights), model.kept_sizes, older)

        return self._once("weights", model, base, encode)

    def mask(self, model: Model, base: Holding | None) -> bytes:
        def encode(held: Model | None) -> bytes:
            return self.codec.encode_mask(
                model.mask.keep, Held(held.weights, held.mask.keep) if held else None
            )

        return self._once("mask", model, base, encode)

    def _once(
        self, part: str, model: Model, base: Holding | None, encode: Callable[[Model | None], bytes]
    ) -> bytes:
        held = self._sent.get(base.model) if base else None
        key = part, model.digests.model, held.digests.model if held else b""
        if key not in self._encoded:
            self._encoded[key] = encode(held)
            self._remember(model)
        return self._encoded[key]

    def _remember(self, model: Model) -> None:
        if self.codec.uses_held:
            self._sent[model.digests.model] = model
            while len(self._sent) > max(_MOST_REMEMBERED_BYTES // (_BYTES_PER_WEIGHT * model.mask.size), 2):
                del self._sent[next(iter(self._sent))]
