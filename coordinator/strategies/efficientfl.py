"""EfficientFL, as the CA-AFP authors run it.

Each round trains the small dense network of every convolution's strongest filters, and the result goes
back into the full network. The state's model is the small one, which is what a device ends with.
"""

import numpy as np

from coordinator.strategies.base import State, Strategy
from coordinator.strategies.improve import improve
from export.channels import FIXED, Channels, find_channels
from export.errors import ModelError
from export.slimming import slim_graph
from export.template import read_network
from learn.layout import Bools
from learn.model import Model


class EfficientFl(Strategy):
    async def start(self, model: Model) -> State:
        if self.recipe.sparsity and self._strongest(model, find_channels(read_network(model.graph))).all():
            raise ModelError(
                "efficientfl removes filters of convolutions, and this model has none that can go"
            )
        return await super().start(model)

    async def round(self, state: State, number: int) -> State:
        recipe, latest = self.recipe.in_round(number), state.models[0]
        full = latest
        if "full" in state.arrays:
            full = Model.from_bytes(state.arrays["full"].tobytes())
            weights = full.weights.copy()
            weights[state.arrays["positions"]] = latest.weights
            full = full.with_weights(weights)
        channels = find_channels(read_network(full.graph))
        graph, positions = slim_graph(full.graph, channels, self._strongest(full, channels))
        small = Model(graph, full.weights[positions], None, full.scaler, latest.pace)
        improved = await improve(recipe, small, self.cohort(number), proximal=recipe.proximal)
        return State(
            [improved.model],
            arrays={"full": np.frombuffer(full.to_bytes(), np.uint8), "positions": positions},
            notes={"phase": "training", "clusters": [improved.notes]},
        )

    def _strongest(self, model: Model, channels: Channels) -> Bools:
        """By L1 norm. A channel that several convolutions write stays if any of them keeps it."""
        written, kept = np.zeros((2, channels.count), np.bool_)
        for tensor, span in model.graph.layout.kernels():
            if len(tensor.shape) == 3:
                filters = channels.of_parameters[tensor.name][0]
                norms = np.abs(model.weights[span]).reshape(len(filters), -1).sum(axis=1)
                count = max(round((1 - self.recipe.sparsity) * len(filters)), 1)
                written[filters] = kept[filters[np.argsort(-norms, kind="stable")[:count]]] = True
        kept[FIXED] = True
        strongest: Bools = kept | ~written
        return strongest
