"""`plan`, for a data set or for a task and a number of boards."""

import math
import os

from replay.dataset import numbered_names
from replay.splits import count_windows
from sparsefleet.errors import UsageError
from sparsefleet.launch import Launch, PathLike, Settings
from sparsefleet.planning.fitting import fitted_forecast
from sparsefleet.planning.forecast import Conditions, Forecast
from sparsefleet.run_data import partitioned


def plan(
    data: PathLike | None = None,
    *,
    task: PathLike | None = None,
    devices: int | None = None,
    hold_out: int = 0,
    windows: int = 300,
    recipe: PathLike | None = None,
    settings: Settings | None = None,
    bits_per_second: float = math.inf,
    round_trip_ms: float = 0.0,
    step_ms: float = 0.0,
    tls: bool = False,
) -> Forecast:
    """Without `data`, each of `devices` boards is taken to train on so many `windows` of `task`."""
    launch = Launch(os.devnull, recipe, settings, None, resume=False)
    if data is not None:
        dataset = launch.load_data(data, task, devices, hold_out)
        dataset = partitioned(dataset, launch.recipe_for(dataset.task))
        loaded, split = dataset.task, launch.recipe_for(dataset.task).split
        counts = {shard.name: int(count_windows(shard, loaded, split)[0].sum()) for shard in dataset.shards}
    elif task is None or devices is None:
        raise UsageError("give --data, or --task and --devices")
    else:
        names, loaded = numbered_names("d", devices + hold_out), launch.load_task(task)
        counts = {name: windows if number < devices else 0 for number, name in enumerate(names)}
    if not any(counts.values()):
        raise UsageError("none of the devices has training windows")
    conditions = Conditions(bits_per_second, round_trip_ms / 1000, step_ms / 1000, tls)
    return fitted_forecast(launch.recipe_for(loaded), loaded, counts, conditions)
