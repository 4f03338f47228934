"""The model that a run starts from: a new one, or one that an earlier run trained."""

import logging
from pathlib import Path

import numpy as np

from coordinator.recipe import Recipe
from coordinator.store import Setup, open_store
from export.refitting import narrowed_like
from export.template import dense_kernel_size
from learn.layout import Layout
from learn.model import Model
from replay.task import Task
from sparsefleet.errors import UsageError
from sparsefleet.model_cache import cached_model

log = logging.getLogger("sparsefleet")


def starting_model(recipe: Recipe, task: Task) -> Model:
    model = new_model(recipe, task)
    if not recipe.init:
        return model
    setup, earlier = earlier_run(recipe.init)
    for key in ("channels", "units", "rate_hz", "window"):
        was, now = getattr(setup.task, key), getattr(task, key)
        if was != now:
            raise UsageError(f"--init needs the same {key}: that run has {was}, and this task {now}")
    if (setup.recipe.split, setup.recipe.validation) != (recipe.split, recipe.validation):
        log.warning("that run divided its data otherwise: on the same data, this run's score will flatter")
    head = _head(model.graph.layout, len(task.labels))
    if earlier.kernel_size < dense_kernel_size(earlier.graph):
        log.info("that run removed channels, so this one starts from its narrower network")
        model = narrowed_like(model, earlier.graph)
    return _continued(model, head, task, setup, earlier)


def new_model(recipe: Recipe, task: Task) -> Model:
    shape = {"window": task.window, "channels": len(task.channels)}
    classes, seed, width = len(task.labels), recipe.seed, recipe.width

    def build() -> Model:
        from export.host.compiler import compile_module  # imports torch
        from export.host.models import build_module

        module = build_module(recipe.model, **shape, classes=classes, seed=seed, width=width)
        return Model(*compile_module(module, **shape))

    if ".py" in recipe.model:  # a user's code may depend on anything
        return build()
    return cached_model((recipe.model, shape, classes, seed, width), build)


def earlier_run(folder: str) -> tuple[Setup, Model]:
    """Its setup, and the model of its largest cluster."""
    with open_store(Path(folder)) as store:
        if not store.last_round():
            raise UsageError(f"the run in {folder} has trained no shared model to start from")
        state = store.state()
        return store.setup(), state.models[state.cluster("")]


def _continued(model: Model, head: set[str], task: Task, setup: Setup, earlier: Model) -> Model:
    """The earlier weights and scaler, with nothing masked. Classes of both tasks keep their weights."""
    was_class = {label.casefold(): number for number, label in enumerate(setup.task.labels)}
    common = {
        n: was_class[label.casefold()] for n, label in enumerate(task.labels) if label.casefold() in was_class
    }
    same_labels = len(task.labels) == len(was_class) and all(
        n == common.get(n) for n in range(len(was_class))
    )
    head = set() if same_labels else head
    old = {
        tensor.name: earlier.weights[span].reshape(tensor.shape)
        for tensor, span in earlier.graph.layout.spans()
    }
    weights = model.weights.copy()
    for tensor, span in model.graph.layout.spans():
        ours, theirs = weights[span].reshape(tensor.shape), old.get(tensor.name, np.empty(0))
        expected = (len(was_class), *tensor.shape[1:]) if tensor.name in head else tensor.shape
        if theirs.shape != expected:
            raise UsageError(f"--init cannot start from another network: {tensor.name} does not fit")
        if tensor.name in head:
            ours[list(common)] = theirs[list(common.values())]
        else:
            ours[...] = theirs
    if head:
        log.info("new head: %d of its %d classes keep their weights", len(common), len(task.labels))
    return Model(model.graph, weights, scaler=earlier.scaler)


def _head(layout: Layout, classes: int) -> set[str]:
    """The parameters of the last layer that has a row for each class."""
    layers = [t.name.rpartition(".")[0] for t in layout.tensors if len(t.shape) > 1 and t.shape[0] == classes]
    return {tensor.name for tensor in layout.tensors if tensor.name.rpartition(".")[0] in layers[-1:]}
