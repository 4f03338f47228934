"""The Ray driver of a sweep. It reads the user's files, sends each run to a node, and stores what returns."""

import functools
import os
import shutil
import time
from collections import deque
from pathlib import Path
from typing import Any, cast

import ray
from ray.exceptions import RayError, RayTaskError

from coordinator.errors import RunError
from coordinator.report import Report
from replay import sources
from replay.dataset import Dataset
from sparsefleet import software
from sparsefleet.cluster import parcel
from sparsefleet.cluster.driver import Tell
from sparsefleet.cluster.files import write_folder
from sparsefleet.cluster.joining import REPLACEMENT_SECONDS, cpus, fetch, join
from sparsefleet.errors import USER_ERRORS
from sparsefleet.launch import Launch
from sparsefleet.reproduce.jobs import Job
from sparsefleet.run_data import own_pools

_carry_out = ray.remote(num_cpus=1, max_retries=3)(parcel.carry_out)


def work(order: tuple[str, Path, dict[int, Job], int | None], tell: Tell) -> None:
    """Tells each job's position and outcome."""
    cluster, working_folder, jobs, at_once = order
    sources.keep_published_sets_in_memory()
    wanted = software.installed("torch", "scipy")
    join(cluster, wanted)
    # The jobs' paths are the user's. Not sooner: Ray has its workers import from the folder that it joins in.
    os.chdir(working_folder)
    waiting, running, had_cpus_at = deque(jobs), dict[Any, int](), time.monotonic()
    while waiting or running:
        if total := cpus():
            had_cpus_at = time.monotonic()
        elif time.monotonic() > had_cpus_at + REPLACEMENT_SECONDS:
            raise RunError("the Ray cluster has lost all its CPUs; the same command continues the sweep")
        while waiting and len(running) < (at_once or total):
            position = waiting.popleft()
            try:
                running[_send(jobs[position], wanted)] = position
            except USER_ERRORS as error:
                tell((position, " ".join(str(error).splitlines())))
        for result in ray.wait(list(running), timeout=1)[0] if running else ():
            position = running.pop(result)
            tell((position, _receive(jobs[position], result)))
        time.sleep(0 if total else 1)


def _send(job: Job, wanted: software.Software) -> Any:
    keys, options = job.keys, job.options
    if options["link"] == "mqtt":
        options["workers"] = options["workers"] or 1  # a run has one CPU of its node
    seed = keys.seed if job.data in sources.GENERATED else 0  # so that the seeds share one copy of real data
    dealing = options["devices"], options["hold_out"]
    dataset, stored = _dataset(job.data, job.task, keys.features, *dealing, seed)
    recipe = Launch(job.folder, job.recipe, job.settings, None, resume=False).recipe_for(dataset.task)
    paths = parcel.paths_in(recipe)
    packed = parcel.Parcel(recipe, Path(job.recipe).name, options, own_pools(dataset, recipe), wanted)
    return _carry_out.remote(packed, paths, stored, *(_files(*named) for named in paths.items()))


@functools.lru_cache(maxsize=4)
def _dataset(
    data: str, task: str | None, features: bool, devices: int | None, hold_out: int, seed: int
) -> tuple[Dataset, Any]:
    dataset = sources.load_dataset(
        data, task=task, features=features, devices=devices, hold_out=hold_out, seed=seed
    )
    return dataset, ray.put(dataset)


@functools.cache
def _files(key: str, path: str) -> Any:
    return ray.put(parcel.files_for(key, path))


def _receive(job: Job, result: Any) -> Report | str:
    try:
        outcome, files = fetch(result)
    except RayTaskError:
        raise
    except RayError as error:
        return f"Ray gave up on it ({type(error).__name__}): its worker may lack memory"
    if files:
        folder = job.folder
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        write_folder(partial, files)
        partial.rename(folder)
    return cast(Report | str, outcome)
