"""The models that a device holds, so that nothing has to be sent twice."""

from learn.mask import Mask
from learn.model import Model, load_graph
from learn.scaler import Scaler
from wire.codec import Codec
from wire.codec.floats import Held
from wire.errors import ProtocolError
from wire.messages import MAX_MODELS_HELD, Delivery, Holding, Work


class Shelf:
    def __init__(self) -> None:
        self._models: dict[bytes, Model] = {}

    def holdings(self) -> list[Holding]:
        return [Holding(*model.digests) for model in self._models.values()]

    def take(self, work: Work, codec: Codec) -> list[Model]:
        """Shelves what the request delivers, and returns the models that it names."""
        if work.forget:  # also makes room, should an earlier round have filled the shelf
            needed = {*work.models, *(delivery.base for delivery in work.deliveries)}
            self._models = {digest: model for digest, model in self._models.items() if digest in needed}
        if len(self._models) + len(work.deliveries) > MAX_MODELS_HELD:
            raise ProtocolError(f"a round may not use more than {MAX_MODELS_HELD} models")
        for delivery in work.deliveries:
            self._models[delivery.model] = self._assemble(delivery, codec)
        named = [self._get(digest) for digest in work.models]
        if work.forget:
            self._models = {model.digests.model: model for model in named}
        return named

    def _get(self, digest: bytes) -> Model:
        if digest not in self._models:
            raise ProtocolError(f"model {digest.hex()} is not on this device")
        return self._models[digest]

    def _assemble(self, delivery: Delivery, codec: Codec) -> Model:
        def base() -> Model:
            return self._get(delivery.base or b"")

        graph = base().graph if delivery.graph is None else load_graph(delivery.graph)
        held = Held(base().weights, base().mask.keep) if delivery.graph is None else None
        if delivery.mask is None:
            mask = base().mask
        else:
            mask = Mask(codec.decode_mask(delivery.mask, graph.layout.size, held))
        scaler = base().scaler if delivery.scaler is None else Scaler(delivery.scaler)
        if delivery.weights is None:
            weights = base().weights
        else:
            older = mask.kept(held.weights) if held and codec.uses_held else None
            weights = mask.spread(codec.decode(delivery.weights, mask.sizes(graph.layout), older))
        model = Model(graph, weights, mask, scaler)
        if model.digests.model != delivery.model:
            raise ProtocolError(f"model {delivery.model.hex()} does not match its digest")
        return model
