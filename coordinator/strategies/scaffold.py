"""SCAFFOLD (Karimireddy et al., 2020): option II, or I under secure aggregation.

Each device keeps its own control variate. A round sends the fleet's variate down, trains with the
difference between the two added to every gradient, and sums what that did to the devices' variates.
"""

import numpy as np

from coordinator.strategies.base import State, Strategy
from coordinator.strategies.improve import improve, send_correction
from coordinator.strategies.queries import Query, ask
from wire.tasks import Variate


class Scaffold(Strategy):
    async def round(self, state: State, number: int) -> State:
        recipe, model = self.recipe.in_round(number), state.models[0]
        variate = state.arrays.get("variate", np.zeros(model.mask.size))
        ready = await send_correction(model, variate, self.cohort(number))
        improved = await improve(recipe, model, ready, proximal=recipe.proximal, corrected=True, keep=True)

        # The mean of everyone's variates equals the sum of all changes, and also mends a device's lost one.
        trained, by_records = improved.trained.devices, recipe.weighting == "records"
        whole = len(trained) == len(self.devices)
        # Option II sums the same updates again under other weights. Two such sums can single a device out.
        training = None if recipe.secure_aggregation else recipe.training()
        renewal = Variate(training, change=not whole, penalty=recipe.penalty)
        answers = await ask(Query(renewal, [model], trained, by_records=by_records))
        if answers.devices and whole:
            variate = answers.mean["value"]
        elif answers.devices:
            weights = self.records if by_records else dict.fromkeys(self.devices, 1)
            share = sum(weights[device] for device in answers.devices) / sum(weights.values())
            variate = variate + share * answers.mean["value"]
        # Devices forget theirs when a run ends, so an extension starts with none on either side.
        arrays = {"variate": variate} if number < recipe.rounds else {}
        return State(
            [improved.model], arrays=arrays, notes={"phase": "training", "clusters": [improved.notes]}
        )
