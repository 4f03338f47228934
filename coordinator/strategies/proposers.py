"""Ways to propose the next model, once a round's devices have trained (arXiv:2610.39902)."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coordinator.errors import RunError
from coordinator.recipe import Recipe
from coordinator.strategies.calibration import Calibration
from coordinator.strategies.queries import Answer, Answers, Query, ask
from learn.model import Model
from wire.tasks import Centroid, CurveStep, DeviceTask, Gradient, Losses, Violation

Candidates = dict[str, Model]

_MOST_HALVINGS = 80


@dataclass
class Contest:
    """One cluster's search for its next model."""

    recipe: Recipe
    previous: Model
    anchor: Model  # the mean of the devices' trained weights
    devices: list[str]
    notes: dict[str, Any] = field(default_factory=dict)
    trained: dict[str, Answer] = field(default_factory=dict)  # for the proposers in NEED_EACH_ANSWER
    calibration: Calibration | None = None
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


async def safeguard(contest: Contest) -> Candidates:
    """One gradient step from the previous model, halved until the loss falls by half of what it promises."""
    recipe, start = contest.recipe, contest.previous
    gradients = await contest.ask(Gradient(recipe.penalty), [start])
    if not gradients.devices:
        return {"safeguard": start}
    gradient = gradients.mean["value"]
    for halvings in range(_MOST_HALVINGS):
        rate = recipe.curve_rate / 2**halvings
        stepped = start.with_weights(start.weights - rate * gradient)
        contest.notes["halvings"] = halvings
        if np.array_equal(stepped.weights, start.weights):  # float32 has no shorter step
            return {"safeguard": start}
        # Both in one query, so that they are losses of the same devices.
        losses = await contest.ask(Losses(recipe.penalty), [start, stepped], relative=True)
        if not losses.devices:
            return {"safeguard": start}
        if losses.numbers[1] <= losses.numbers[0] - rate / 2 * (gradient @ gradient) + 2 * losses.error:
            return {"safeguard": stepped}
    raise RunError(f"the safeguard found no step that descends in {_MOST_HALVINGS} halvings of `curve_rate`")


async def calibration_centroid(contest: Contest) -> Candidates:
    assert contest.calibration
    trained = {device: answer.vector for device, answer in contest.trained.items()}
    return _guarded(contest, "calibration centroid", contest.calibration.centroid(contest.anchor, trained))


async def calibration_descent(contest: Contest) -> Candidates:
    assert contest.calibration
    descended = contest.calibration.descend(contest.anchor, len(contest.devices))
    return _guarded(contest, "calibration descent", descended)


def _guarded(contest: Contest, name: str, candidate: Model) -> Candidates:
    assert contest.calibration
    if contest.recipe.calibration_guard:
        contest.notes["validated"] = contest.calibration.validates(candidate, contest.anchor)
    return {name: candidate} if contest.notes.get("validated", True) else {"anchor": contest.anchor}


PROPOSERS: dict[str, Callable[[Contest], Awaitable[Candidates]]] = {
    proposer.__name__: proposer
    for proposer in (
        previous,
        anchor,
        endpoints,
        centroid,
        descent,
        safeguard,
        calibration_centroid,
        calibration_descent,
    )
}
NEED_LOCAL_WEIGHTS = {"endpoints", "centroid"}
NEED_EACH_ANSWER = {"calibration_centroid"}
