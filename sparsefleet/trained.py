"""The finished models in a run's folder or a device's state folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from coordinator.errors import RunError
from coordinator.store import FILE_NAME, Enrolment, Store, open_store
from coordinator.strategies.scoring import Scores
from edge_client.live.choice import live_model
from edge_client.state import StateFolder, Trained


def load_trained(folder: Path) -> dict[str, Trained]:
    """`shared` or `cluster-N` for a run; `personal`, the live one, for a device."""
    if not (folder / FILE_NAME).is_file():
        if live := live_model(StateFolder(folder)):
            return {"personal": _with_fleets_origins(live[1], folder)}
        raise RunError(f"{folder} is neither a run nor the state of a device that has finished one")
    with open_store(folder) as store:
        setup, scores, models = store.setup(), store.fact("scores", Scores), store.state().models
        origins = _origins(store)
    if scores is None:
        raise RunError(f"the run in {folder} has not finished: continue it with --resume")
    if not setup.recipe.rounds:
        raise RunError(f"the run in {folder} trained no shared model: give a device's state folder instead")
    return {
        f"cluster-{cluster}" if len(models) > 1 else "shared": Trained(
            model,
            setup.task,
            np.array(scores.ranges.get(cluster, [])).reshape(-1, 2),
            setup.run,
            setup.recipe.split,
            setup.recipe.seed,
            origins,
        )
        for cluster, model in enumerate(models)
    }


def clusters_of(run: Path) -> dict[str, int]:
    """Each device's cluster, by its name and by its origins. The empty name has the largest cluster."""
    with open_store(run) as store:
        state, enrolled = store.state(), _enrolled(store)
    return {
        key: state.cluster(device) for device, each in enrolled.items() for key in (device, *each.origins)
    } | {"": state.cluster("")}


def members_of(folder: Path) -> dict[str, list[str]]:
    """The devices that each `cluster-N` is for; nothing if there is only one model."""
    if not (folder / FILE_NAME).is_file():
        return {}
    with open_store(folder) as store:
        state, devices = store.state(), sorted(_enrolled(store))
    clusters = state.members(devices) if len(state.models) > 1 else []
    return {f"cluster-{number}": members for number, members in enumerate(clusters)}


def _enrolled(store: Store) -> dict[str, Enrolment]:
    return store.fact("devices", dict[str, Enrolment]) or {}


def _origins(store: Store) -> tuple[str, ...]:
    """Those of every device, since clusters share their first rounds and their scaler."""
    return tuple(sorted({origin for each in _enrolled(store).values() for origin in each.origins}))


def _with_fleets_origins(trained: Trained, state: Path) -> Trained:
    """A device knows only its own files. In RUN/devices/NAME, the run's are at hand too."""
    run = state.resolve().parent.parent
    if not (run / FILE_NAME).is_file():
        return trained
    with open_store(run) as store:
        return replace(trained, origins=_origins(store)) if store.setup().run == trained.run else trained
