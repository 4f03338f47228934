"""FedSNIP, as the CA-AFP authors run it: FedAvg under one mask, fixed before round 1 (Lee et al., 2019)."""

import math

import numpy as np

from coordinator.errors import RunError
from coordinator.strategies.base import State
from coordinator.strategies.fedavg import FedAvg
from coordinator.strategies.queries import Query, ask
from learn.mask import Mask
from learn.model import Model
from wire.tasks import Probe


class FedSnip(FedAvg):
    async def start(self, model: Model) -> State:
        """Keeps the kernel weights with the largest mean |gradient · weight|, across all layers."""
        model = (await super().start(model)).models[0]
        probes = await ask(Query(Probe(self.recipe.batch, magnitude=True), [model], self.devices))
        if not probes.devices:
            raise RunError("the devices' gradients could not be summed for the mask: continue with --resume")
        keep = np.ones(model.mask.size, np.bool_)
        for _, span in model.graph.layout.kernels():
            keep[span] = False
        kernels, saliency = np.flatnonzero(~keep), probes.mean["value"] * np.abs(model.weights)
        removed = math.ceil(round(self.recipe.sparsity * len(kernels), 6))
        keep[kernels[np.argsort(saliency[kernels], kind="stable")[removed:]]] = True
        return State([model.with_mask(Mask(keep))])
