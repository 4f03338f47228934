"""Runs recipes × data × swept values × seeds, and tabulates the results."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal

from coordinator.errors import RunError
from coordinator.report import Report
from replay.durable import write_atomically
from replay.folder_lock import exclusive
from replay.sources import locate
from replay.task import load_task
from sparsefleet.accelerating import Kind, settled
from sparsefleet.cluster.address import check_address
from sparsefleet.errors import UsageError, require_extra
from sparsefleet.launch import PathLike, Settings
from sparsefleet.reproduce.jobs import DEALING, Job
from sparsefleet.reproduce.papers import load_paper
from sparsefleet.reproduce.table import Table
from sparsefleet.reproduce.workers import cores, run_jobs

log = logging.getLogger("sparsefleet")


def sweep(
    out: PathLike,
    *,
    paper: str | None = None,
    recipes: Sequence[PathLike] = (),
    data: Sequence[PathLike] = (),
    tasks: Sequence[PathLike] = (),
    seeds: Sequence[int] = (),
    settings: Settings | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    jobs: int | None = None,
    devices: int | None = None,
    hold_out: int = 0,
    link: Literal["mqtt", "memory"] = "memory",
    workers: int | None = None,
    accelerator: Kind | None = None,
    ray: str | None = None,
) -> Table:
    """Every combination is one audited `simulate` under `out`. The same call again goes on where it stopped.

    `vary` maps recipe keys to their values. A `paper` supplies whatever is left out, and its figures.
    A run that fails does not stop the others: it is in the table's `failures`.
    """
    require_extra("coordinator")
    if ray is not None:
        check_address(ray)
    accelerator = settled(accelerator, on_ray=bool(ray)) or "cpu"
    folder, settings, vary = Path(out).expanduser(), dict(settings or {}), dict(vary or {})
    recipes, data, tasks = _names(recipes), _names(data), _names(tasks)
    seeds = _seeds(seeds, settings, vary)
    published = load_paper(paper) if paper else None
    if published:
        sources = published.sources(data, tasks)
        recipes, seeds = recipes or published.recipes, seeds or published.seeds
        settings = published.settings | settings
    elif data:
        sources = [(path, task or None) for path in data for task in tasks or [""]]
    else:
        raise UsageError("name a paper (covfedavg or ca-afp), or give --data for a sweep of your own")

    dealing = {"devices": devices, "hold_out": hold_out}
    options = {**dealing, "link": link, "workers": workers, "accelerator": accelerator}
    planned = [
        Job(
            out=str(folder),
            data=path,
            task=task,
            recipe=recipe,
            settings=settings | {key: value for key, value in swept.items() if key not in DEALING} | seed,
            options=options | {key: swept[key] for key in DEALING if key in swept},
            swept=swept,
        )
        for path, task in sources  # outermost, so that a worker reads each data set once
        for recipe in recipes or ["default"]
        for swept in _combinations(vary)
        for seed in [{"seed": seed} for seed in seeds] or [{}]
    ]
    # Mistakes show, and downloads happen, once and before the first run.
    planned = list({job.folder: job for job in planned}.values())
    for path, task in sources:
        locate(path)
        if task:
            load_task(task)

    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder, "sweep"):
        table = Table(*_run(planned, jobs, ray), published)
        if not table.runs:
            raise RunError(f"every run failed, {table.failures[0][0].title} because: {table.failures[0][1]}")
        files = {
            "table.md": table.to_markdown(),
            "table.csv": table.to_csv(),
            "runs.csv": table.runs_to_csv(),
        }
        for name, text in files.items():
            write_atomically(folder / name, text.encode())
    return table


def _names(given: Sequence[PathLike]) -> list[str]:
    return [os.fspath(name) for name in ([given] if isinstance(given, str | os.PathLike) else given)]


def _seeds(seeds: Sequence[int], settings: dict[str, Any], vary: dict[str, Sequence[Any]]) -> list[int]:
    """However they were given, the seeds of one setting make one row. They leave `settings` and `vary`."""
    return [*seeds, *vary.pop("seed", ()), *([settings.pop("seed")] if "seed" in settings else [])]


def _combinations(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    for key, values in vary.items():
        if isinstance(values, str) or not values:
            raise UsageError(f"a sweep of {key} needs a list of one value or more")
        if key in DEALING and not all(type(value) is int and value >= 0 for value in values):
            raise UsageError(f"a sweep of {key} takes whole numbers")
    return [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]


def _run(
    jobs: Sequence[Job], at_once: int | None, ray: str | None
) -> tuple[list[tuple[Job, Report]], list[tuple[Job, str]]]:
    where = f"on the Ray cluster at {ray}" if ray else f"{min(at_once or cores(), len(jobs))} at once"
    log.info("%d runs, %s, in %s", len(jobs), where, jobs[0].out)
    outcomes: dict[int, Report | str] = {}
    started = time.monotonic()
    for position, outcome in run_jobs(jobs, at_once, ray):
        outcomes[position] = outcome
        if isinstance(outcome, str):
            result = f"failed: {outcome}"
        else:
            result = f"{outcome.accuracy.mean:.2f}%" if outcome.accuracy else "not scored"
        count = f"{len(outcomes):>{len(str(len(jobs)))}}/{len(jobs)}"
        log.info("%s  %5.0f s  %s: %s", count, time.monotonic() - started, jobs[position].title, result)
    ordered = [(job, outcomes[position]) for position, job in enumerate(jobs)]
    return (
        [(job, outcome) for job, outcome in ordered if isinstance(outcome, Report)],
        [(job, outcome) for job, outcome in ordered if isinstance(outcome, str)],
    )
