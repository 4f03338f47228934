"""Each paper's experiments and figures, from the TOML files in this folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from coordinator.report import Report
from replay.builtin_tasks import BUILTIN_TASKS
from replay.sources import known_sets_in
from sparsefleet.errors import UsageError
from sparsefleet.recipes import load_recipe

_FOLDER = Path(__file__).parent


class _Figures(msgspec.Struct, forbid_unknown_fields=True):
    by_recipe: dict[str, dict[str, list[float]]]  # then by task, in the order of the paper's `measures`
    settings: dict[str, Any] = {}


class Paper(msgspec.Struct, forbid_unknown_fields=True):
    recipes: list[str]
    seeds: list[int]
    settings: dict[str, Any]
    data_of_task: dict[str, str]
    columns: list[str]  # of the Markdown table
    source: str  # of the figures
    measures: list[str]
    figures: list[_Figures]

    def sources(self, data: Sequence[str], tasks: Sequence[str]) -> list[tuple[str, str | None]]:
        """(data, task) for each of the paper's tasks that `data` serves. Other data comes with its own."""
        found: list[tuple[str, str | None]] = []
        for given in data or dict.fromkeys(self.data_of_task.values()):
            found += [
                (path, task)
                for name, path in known_sets_in(given).items()
                for task, needed in self.data_of_task.items()
                if needed == name
            ] or [(given, None)]
        if unserved := set(tasks) - {task for _, task in found}:
            raise UsageError(
                f"{min(unserved)!r} is not among this paper's tasks ({', '.join(self.data_of_task)}), "
                "or --data lacks its data"
            )
        return [(path, task) for path, task in found if not tasks or task in tasks]

    def figures_for(self, report: Report) -> dict[str, float]:
        """By measure. Only a run at the very settings of a figure is set beside it."""
        task, name = report.task, report.recipe_name
        for figures in self.figures:
            if (values := figures.by_recipe.get(name, {}).get(task.name)) and task == BUILTIN_TASKS[
                task.name
            ]:
                settings = {**self.settings, **figures.settings, "seed": report.recipe.seed}
                if report.recipe == load_recipe(name, task, settings):
                    return dict(zip(self.measures, values, strict=False))
        return {}


def load_paper(name: str) -> Paper:
    names = sorted(path.stem for path in _FOLDER.glob("*.toml"))
    if name not in names:
        raise UsageError(f"the papers are {' and '.join(names)}, not {name!r}")
    return msgspec.toml.decode((_FOLDER / f"{name}.toml").read_bytes(), type=Paper)
