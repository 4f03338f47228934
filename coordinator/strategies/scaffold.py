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
        by_records = recipe.weighting == "records"
        weights = self.records if by_records else dict.fromkeys(self.devices, 1)
        # The fleet's variate is a mean over so much weight. A newcomer adds to that, with a variate of zero.
        before = state.arrays.get("weight", np.zeros(1)).item()
        weight = max(before, sum(weights.values()))
        variate = state.arrays["variate"] * (before / weight) if before else np.zeros(model.mask.size)
        ready = await send_correction(model, variate, self.cohort(number))
        improved = await improve(recipe, model, ready, proximal=recipe.proximal, corrected=True, keep=True)

        # The mean of everyone's variates equals the sum of all changes, and also mends a device's lost one.
        trained = improved.trained.devices
        whole = len(trained) == len(self.devices)
        # Option II sums the same updates again under other weights. Two such sums can single a device out.
        training = None if recipe.secure_aggregation else recipe.training()
        renewal = Variate(training, change=not whole, penalty=recipe.penalty)
        answers = await ask(Query(renewal, [model], trained, by_records=by_records))
        if answers.devices and whole:
            variate = answers.mean["value"]
        elif answers.devices:
            share = sum(weights[device] for device in answers.devices) / weight
            variate = variate + share * answers.mean["value"]
        # Devices forget theirs when a run ends, so an extension starts with none on either side.
        arrays = {"variate": variate, "weight": np.array([weight])} if number < recipe.rounds else {}
        return State(
            [improved.model], arrays=arrays, notes={"phase": "training", "clusters": [improved.notes]}
        )
