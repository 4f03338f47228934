"""A run of a sweep, packed so that a node can carry it out with none of the user's files."""

import dataclasses
import importlib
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
from replay.pool import Pool
from sparsefleet import software
from sparsefleet.cluster.files import Files, read_folder, scratch, write_folder
from sparsefleet.reproduce.jobs import audited
from sparsefleet.runs import simulate
from sparsefleet.user_files import code_files


class Parcel(NamedTuple):
    recipe: Recipe  # resolved for the task, with the driver's paths
    recipe_name: str
    options: dict[str, Any]
    pools: list[Pool]  # so that the files of `calibration_data` stay on the driver
    software: software.Software


def paths_in(recipe: Recipe) -> dict[str, str]:
    """Those that a node opens, by recipe key. They are absolute."""
    paths = {key: value for key in ("model", "strategy") if ".py" in (value := getattr(recipe, key))}
    return paths | ({"init": recipe.init} if recipe.init else {})


def files_for(key: str, named: str) -> Files:
    """By their path from the root. Only what the run opens travels: its neighbours may be private."""
    files = Path(named).glob(f"{store.FILE_NAME}*") if key == "init" else code_files(named)
    return {str(file.relative_to("/")): file.read_bytes() for file in files if file.is_file()}


def carry_out(
    parcel: Parcel, paths: dict[str, str], dataset: Dataset, *inputs: Files
) -> tuple[Report | str, Files]:
    """On a node. The run's folder comes back as if the run had been made on the driver."""
    software.require(parcel.software, ray.util.get_node_ip_address())
    root = scratch() / "root"  # the same for each run, since a package that is imported remembers its folder
    for files in inputs:
        write_folder(root, files)
    importlib.invalidate_caches()
    dataset = dataclasses.replace(dataset, pools=parcel.pools)
    with tempfile.TemporaryDirectory(dir=scratch()) as temporary:
        folder = Path(temporary, "run")
        settings = msgspec.to_builtins(parcel.recipe) | {key: f"{root}{path}" for key, path in paths.items()}

        def start() -> Report:
            simulate(dataset, folder, settings=settings, **parcel.options)
            with store.open_store(folder, write=True) as stored:
                setup = stored.setup()
                own = {key: getattr(parcel.recipe, key) for key in (*paths, "calibration_data")}
                recipe = replace(setup.recipe, **own)
                stored.set_facts(setup=replace(setup, recipe=recipe, recipe_name=parcel.recipe_name))
                return run.write_report(stored, folder)

        outcome = audited(start, folder)
        if isinstance(outcome, str):
            return outcome.replace(str(root), ""), {}
        return outcome, read_folder(folder)
