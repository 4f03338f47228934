"""What each device holds, and so what has to be sent to it."""

from collections.abc import Iterable, Sequence

from coordinator.courier import Courier
from learn.model import Model
from wire.messages import Delivery, Holding


class Stock:
    """Mirrors one device's shelf, by digests alone."""

    def __init__(self, holdings: Iterable[Holding]) -> None:
        self._held = {holding.model: holding for holding in holdings}

    def supply(self, models: Sequence[Model], forget: bool, courier: Courier) -> list[Delivery]:
        deliveries = []
        for model in models:
            if model.digests.model not in self._held:
                deliveries.append(self._delivery(model, courier))
                self._held[model.digests.model] = Holding(*model.digests)
        if forget:
            self._held = {model.digests.model: self._held[model.digests.model] for model in models}
        return deliveries

    def _delivery(self, model: Model, courier: Courier) -> Delivery:
        wanted = model.digests

        def reusable(held: Holding) -> tuple[bool, bool, bool]:
            same_weights = held.weights in (wanted.weights, model.masked_from)
            return same_weights, held.mask == wanted.mask, held.scaler == wanted.scaler

        # Of equals the latest wins, which is likely the nearest.
        alike = [held for held in reversed(self._held.values()) if held.graph == wanted.graph]
        base = max(alike, key=reusable, default=None)
        has_weights, has_mask, has_scaler = reusable(base) if base else (False, False, False)
        return Delivery(
            wanted.model,
            base.model if base else None,
            weights=None if has_weights else courier.weights(model, base),
            mask=None if has_mask else courier.mask(model, base),
            scaler=None if has_scaler else model.scaler.blob,
            graph=None if base else model.graph.blob,
        )
