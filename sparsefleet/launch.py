"""From a run's options to its recipe, its folder, its strategy and its first model."""

import contextlib
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from coordinator import run, run_folder
from coordinator.budget import Fit
from coordinator.courier import Courier
from coordinator.history import history_including
from coordinator.monitoring.monitor import Monitor
from coordinator.recipe import Recipe
from coordinator.roster import Expected
from coordinator.store import Setup, Store, open_store
from coordinator.strategies.base import Strategy
from coordinator.switchboard import Switchboard
from learn.model import Model
from replay.builtin_tasks import UCI_HAR, UCI_HAR_FEATURES
from replay.dataset import Dataset
from replay.pool import Pool
from replay.sources import load_dataset
from replay.task import Task, load_task
from sparsefleet import recipes, run_data
from sparsefleet.errors import UsageError, require_extra
from sparsefleet.planning.fitting import fitted_forecast
from sparsefleet.planning.forecast import Conditions
from sparsefleet.starting_model import earlier_run, starting_model
from sparsefleet.strategies import strategy_of

Settings = Mapping[str, Any]
PathLike = str | os.PathLike[str]


class Launch:
    def __init__(
        self,
        out: PathLike,
        recipe: PathLike | None,
        settings: Settings | None,
        strategy: type[Strategy] | None,
        resume: bool,
    ) -> None:
        require_extra("coordinator")
        self.folder = Path(out).expanduser()
        self._recipe_name = None if recipe is None else os.fspath(recipe)
        self._settings = {**(settings or {}), **({"strategy": strategy.__name__} if strategy else {})}
        self._strategy, self._resume = strategy, resume
        self._stored = run_folder.stored_setup(self.folder, resume=resume)
        self._pools: list[Pool] = []  # the coordinator's own labelled records

    def recipe_for(self, task: Task | None) -> Recipe:
        if self._stored and self._recipe_name is None:
            return recipes.with_settings(msgspec.to_builtins(self._stored.recipe), self._settings)
        name = self._recipe_name or "default"
        recipe = recipes.load_recipe(name, task, self._settings)
        if not recipe.init:
            return recipe
        # The earlier weights fit only their own network and scaling. A resumed run has them already.
        earlier = self._stored.recipe if self._stored else earlier_run(recipe.init)[0].recipe
        inherited = {key: getattr(earlier, key) for key in ("model", "width", "scaling")}
        if earlier.pruning == "channels":  # or a mask would cut the narrow network as if it were dense
            inherited["pruning"] = "channels"
        return recipes.load_recipe(name, task, {**inherited, **self._settings})

    def load_data(self, data: PathLike, task: PathLike | None, devices: int | None, hold_out: int) -> Dataset:
        general = self.recipe_for(None)
        dataset = load_dataset(
            os.fspath(data),
            task=os.fspath(task) if task else None,
            features=general.features,
            devices=devices,
            hold_out=hold_out,
            seed=general.seed,
        )
        return self.prepare(dataset)

    def prepare(self, dataset: Dataset) -> Dataset:
        """The data as the recipe has it simulated."""
        dataset = run_data.prepared(dataset, self.recipe_for(dataset.task))
        self._pools = dataset.pools
        return dataset

    def prepare_for_boards(self, task: Task) -> None:
        self._pools = run_data.pools_beside_boards(self.recipe_for(task), task)

    def load_task(self, task: PathLike) -> Task:
        wants_features = task == UCI_HAR.name and self.recipe_for(None).features
        return UCI_HAR_FEATURES if wants_features else load_task(os.fspath(task))

    def claim(self, task: Task, data: str, synthetic: bool) -> contextlib.AbstractContextManager[Store]:
        if len(task.labels) < 2:
            raise UsageError(
                f"task {task.name} has the one label {task.labels[0]!r}: training needs two or more"
            )
        setup = Setup(
            run=secrets.token_hex(4),
            recipe_name=Path(
                self._recipe_name or (self._stored.recipe_name if self._stored else "default")
            ).name,
            recipe=self.recipe_for(task),
            task=task,
            data=data,
            synthetic=synthetic,
        )
        return run_folder.claim(self.folder, setup, resume=self._resume)

    def train(self, store: Store, switchboard: Switchboard, expected: Expected, monitor: Monitor) -> None:
        setup = store.setup()
        strategy = self._strategy or strategy_of(setup.recipe, self._pools)
        if setup.recipe.init and store.last_round() is None:
            with open_store(Path(setup.recipe.init)) as earlier:
                store.set_facts(history=history_including(earlier))

        def fit(setup: Setup, records: Mapping[str, int]) -> Fit:
            conditions = Conditions(fleet=not expected.simulated)
            made = fitted_forecast(setup.recipe, setup.task, records, conditions, self._strategy)
            return Fit(made.rounds, made.asked_rounds, made.by_round)

        run.train(store, switchboard, expected, strategy, lambda: _first_model(setup), fit, monitor)


def _first_model(setup: Setup) -> Model:
    recipe, model = setup.recipe, starting_model(setup.recipe, setup.task)
    if recipe.codec != "delta" or recipe.init or ".py" in recipe.model:  # a user's may come trained
        return model
    # Random weights serve as well on a coarse grid, where they cost under two bits each.
    pace = 2 * model.spread_of(model.weights) / recipe.step_down
    return Courier(recipe.coding.codec()).rounded([model.with_pace(pace)])[0]
