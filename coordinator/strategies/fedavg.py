"""One shared model (McMahan et al., 2017). With more candidates than the anchor, this is CovFedAvg."""

from coordinator.strategies.base import State, Strategy
from coordinator.strategies.improve import improve


class FedAvg(Strategy):
    async def round(self, state: State, number: int) -> State:
        improved = await improve(
            self.recipe.in_round(number), state.models[0], self.cohort(number), proximal=self.recipe.proximal
        )
        return State([improved.model], notes={"phase": "training", "clusters": [improved.notes]})
