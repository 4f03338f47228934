"""One shared model (McMahan et al., 2017). With more candidates than the anchor, this is CovFedAvg."""

from collections.abc import Sequence
from typing import ClassVar

from coordinator.strategies.base import State, Strategy
from coordinator.strategies.calibration import Calibration
from coordinator.strategies.improve import improve
from replay.pool import Pool


class FedAvg(Strategy):
    pools: ClassVar[Sequence[Pool]] = ()  # the coordinator's own labelled records

    @classmethod
    def holding(cls, pools: Sequence[Pool]) -> type["FedAvg"]:
        return type(cls.__name__, (cls,), {"pools": pools})

    async def round(self, state: State, number: int) -> State:
        recipe, model = self.recipe.in_round(number), state.models[0]
        own = Calibration(self.pools, recipe, model, self.records) if recipe.needs_records else None
        improved = await improve(
            recipe, model, self.cohort(number), proximal=recipe.proximal, calibration=own
        )
        return State([improved.model], notes={"phase": "training", "clusters": [improved.notes]})
