"""A run of a sweep, packed so that a node can carry it out with none of the user's files."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import ray
from msgspec.structs import replace

from coordinator import run, store
from coordinator.recipe import Recipe
from coordinator.report import Report
from replay.dataset import Dataset
from replay.sources import locate
from sparsefleet.cluster import software
from sparsefleet.cluster.files import Files, read_folder, scratch, write_folder
from sparsefleet.reproduce.jobs import audited
from sparsefleet.runs import simulate


class Parcel(NamedTuple):
    recipe: Recipe  # resolved for the task, with the driver's paths
    recipe_name: str
    options: dict[str, Any]
    software: software.Software


def paths_in(recipe: Recipe) -> dict[str, str]:
    """By recipe key. They are absolute."""
    paths = {key: value for key in ("model", "strategy") if ".py" in (value := getattr(recipe, key))}
    if recipe.init:
        paths["init"] = recipe.init
    if recipe.calibration_data and recipe.needs_records and (found := locate(recipe.calibration_data)):
        paths["calibration_data"] = str(found.absolute())
    return paths


def files_for(key: str, named: str) -> Files:
    """By their path from the root. Of a user's code folder only Python travels: the rest may be private."""
    path = Path(named)
    if key == "init":
        files = list(path.glob(f"{store.FILE_NAME}*"))
    elif key == "calibration_data":
        files = [path, *path.rglob("*")]
    else:
        folder = Path(named.rpartition(":")[0]).parent
        packages = [marker.parent for marker in folder.glob("*/__init__.py")]
        files = [*folder.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]
    return {str(file.relative_to("/")): file.read_bytes() for file in files if file.is_file()}


def carry_out(
    parcel: Parcel, paths: dict[str, str], dataset: Dataset, *inputs: Files
) -> tuple[Report | str, Files]:
    """On a node. The run's folder comes back as if the run had been made on the driver."""
    software.require(parcel.software, ray.util.get_node_ip_address())
    with tempfile.TemporaryDirectory(dir=scratch()) as temporary:
        folder, root = Path(temporary, "run"), Path(temporary, "root")
        for files in inputs:
            write_folder(root, files)
        settings = msgspec.to_builtins(parcel.recipe) | {key: f"{root}{path}" for key, path in paths.items()}

        def start() -> Report:
            simulate(dataset, folder, settings=settings, **parcel.options)
            with store.open_store(folder, write=True) as stored:
                setup = stored.setup()
                recipe = replace(setup.recipe, **{key: getattr(parcel.recipe, key) for key in paths})
                stored.set_facts(setup=replace(setup, recipe=recipe, recipe_name=parcel.recipe_name))
                return run.write_report(stored, folder)

        outcome = audited(start, folder)
        if isinstance(outcome, str):
            return outcome.replace(str(root), ""), {}
        return outcome, read_folder(folder)
