"""Ways to propose the next model, once a round's devices have trained (arXiv:2610.39902, section 7)."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coordinator.recipe import Recipe
from coordinator.strategies.queries import Answers, Query, ask
from learn.model import Model
from wire.tasks import Centroid, CurveStep, DeviceTask, Gradient, Violation

Candidates = dict[str, Model]


@dataclass
class Contest:
    """One cluster's search for its next model."""

    recipe: Recipe
    previous: Model
    anchor: Model  # the mean of the devices' trained weights
    devices: list[str]
    notes: dict[str, Any] = field(default_factory=dict)
    endpoints: list[Model] | None = None

    async def ask(self, task: DeviceTask, models: Sequence[Model], *, relative: bool = False) -> Answers:
        """A device that fails to answer is not asked again in this round."""
        by_records = self.recipe.weighting == "records"
        answers = await ask(Query(task, models, self.devices, by_records=by_records, relative=relative))
        self.devices = answers.devices or self.devices  # a secure sum that fails says nothing of who is left
        return answers


async def _descend(contest: Contest, task: DeviceTask, steps: int) -> list[Model]:
    """The anchor, then its steps against the mean of the gradients that the task returns."""
    path = [contest.anchor]
    for _ in range(steps):
        gradients = await contest.ask(task, [path[-1]])
        if not gradients.devices:
            break
        step = contest.recipe.curve_rate * gradients.mean["value"]
        # A step longer than the model cannot win, and the gradients beyond it would overflow and end the run.
        if np.linalg.norm(step) > np.linalg.norm(contest.anchor.weights):
            contest.notes["diverged"] = True
            break
        path.append(path[-1].with_weights(path[-1].weights - step))
    return path


async def _fit_curves(contest: Contest) -> list[Model]:
    """Once a round, however many proposers use it."""
    if contest.endpoints is None:
        recipe = contest.recipe
        step = CurveStep(
            recipe.curve_rate,
            recipe.curve_tolerance,
            recipe.curve_path_weight,
            recipe.curve_stiffness,
            recipe.penalty,
        )
        contest.endpoints = await _descend(contest, step, recipe.curve_steps)
        excess = await contest.ask(Violation(recipe.curve_tolerance, recipe.penalty), contest.endpoints[-1:])
        contest.notes["violation"] = dict(zip(("endpoint", "path"), excess.numbers, strict=False))
    return contest.endpoints


async def previous(contest: Contest) -> Candidates:
    return {"previous": contest.previous}


async def anchor(contest: Contest) -> Candidates:
    return {"anchor": contest.anchor}


async def endpoints(contest: Contest) -> Candidates:
    return {f"endpoint {step}": model for step, model in enumerate(await _fit_curves(contest)) if step}


async def centroid(contest: Contest) -> Candidates:
    centroids = await contest.ask(Centroid(), (await _fit_curves(contest))[-1:])
    return {"centroid": contest.anchor.with_weights(centroids.mean["value"])} if centroids.devices else {}


async def descent(contest: Contest) -> Candidates:
    """Direct fine-tuning: `descent_steps` plain gradient steps in place of each curve step."""
    recipe = contest.recipe
    path = await _descend(contest, Gradient(recipe.penalty), recipe.curve_steps * recipe.descent_steps)
    return {
        f"step {step}": model for step, model in enumerate(path) if step and step % recipe.descent_steps == 0
    }


PROPOSERS: dict[str, Callable[[Contest], Awaitable[Candidates]]] = {
    proposer.__name__: proposer for proposer in (previous, anchor, endpoints, centroid, descent)
}
NEED_LOCAL_WEIGHTS = {"endpoints", "centroid"}
