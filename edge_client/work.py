"""The tasks, carried out on a device's own windows. Only weights, gradients and totals come out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edge_client.memory import Memory
from edge_client.training import regimen_of
from export.board.calibration import activation_ranges
from learn.curve import Curve
from learn.layout import Floats, Labels
from learn.learner import Learner, Learners
from learn.levels import usual_levels
from learn.model import Model
from learn.scaler import Scaler, moments_of
from replay.splits import Split
from wire import tasks
from wire.codec import encode_numbers
from wire.errors import ProtocolError


@dataclass
class Outcome:
    vector: Floats | None = None  # over all positions
    numbers: bytes = b""
    counts: list[int] = field(default_factory=list)
    memory: Memory | None = None  # None: unchanged
    gradient_evaluations: int = 0


class Worker:
    """One device's part in one run."""

    def __init__(
        self, windows: Split, learners: Learners, keep: Callable[[Model], None], kept: Callable[[str], Model]
    ) -> None:
        """`keep` stores the device's personal model, and `kept` reads back the one from a run."""
        self._windows, self._learners, self._keep, self._kept = windows, learners, keep, kept
        self._scalers: dict[Scaler, Scaler] = {}  # the latest received, and what it is on this device
        self._scaled: tuple[Scaler, Floats] | None = None

    def perform(
        self, task: tasks.DeviceTask, models: Sequence[Model], memory: Memory, random: np.random.Generator
    ) -> Outcome:
        if not (len(self._windows.train) or isinstance(task, tasks.Evaluate | tasks.FineTune)):
            raise ProtocolError("this device has no training windows")
        if isinstance(task, tasks.Moments):
            return Outcome(numbers=encode_numbers(moments_of(self._windows.train.x)))
        if isinstance(task, tasks.Losses):
            losses = [self._learner(model, task.penalty).loss(model.weights) for model in models]
            return Outcome(numbers=encode_numbers(losses))
        if len(models) != 1:
            raise ProtocolError(f"{type(task).__name__} takes one model, not {len(models)}")
        if isinstance(task, tasks.Evaluate):
            return self._evaluate(self._kept(task.personal_from) if task.personal_from else models[0])
        if isinstance(task, tasks.Calibrate):
            return Outcome(numbers=encode_numbers(activation_ranges(models[0], self._windows.train.x)))
        if isinstance(task, tasks.FineTune) and not (task.training and len(self._windows.tuning)):
            return self._adopt(models[0].with_scaler(self._own_scaler(models[0])))
        if isinstance(task, tasks.Correct):
            correction = models[0].weights - _variate(memory, models[0])
            return Outcome(memory=Memory(correction=correction, variate=memory.variate))
        if isinstance(task, tasks.Variate):
            return self._renew_variate(task, models[0], memory)
        settings = getattr(task, "training", task)
        learner = self._learner(models[0], getattr(settings, "penalty", 0))
        outcome = self._learn(task, learner, models[0], memory, random)
        outcome.gradient_evaluations = learner.gradient_evaluations
        return outcome

    def _learn(
        self,
        task: tasks.DeviceTask,
        learner: Learner,
        model: Model,
        memory: Memory,
        random: np.random.Generator,
    ) -> Outcome:
        def curve() -> Curve:
            kept = _left_by("Train(keep=True)", memory.kept, model)
            return memory.curve or Curve.straight(learner, kept, model.weights)

        match task:
            case tasks.Train():
                correction = _left_by("Correct", memory.correction, model) if task.corrected else None
                regimen = regimen_of(task.training, learner.records)
                weights, loss = learner.train(model.weights, random, regimen, correction)
                kept = replace(memory, kept=weights, curve=None) if task.keep else None
                return Outcome(weights, encode_numbers([loss]), memory=kept)
            case tasks.FineTune(training=tasks.Training() as training):
                return self._adopt(self._tuned(learner, model, training, random))
            case tasks.TrainAlone():
                return self._evaluate(self._tuned(learner, model, task.training, random))
            case tasks.Probe():
                gradient = learner.probe(model.weights, random, task.batch)
                return Outcome(np.abs(gradient) if task.magnitude else gradient)
            case tasks.Gradient():
                return Outcome(learner.gradient(model.weights))
            case tasks.CurveStep():
                before = curve()
                for_end, for_control = before.gradients(
                    learner,
                    model.weights,
                    tolerance=task.tolerance,
                    path_weight=task.path_weight,
                    stiffness=task.stiffness,
                )
                return Outcome(for_end, memory=replace(memory, curve=before.moved(task.rate * for_control)))
            case tasks.Centroid():
                return Outcome(curve().centroid(model.weights))
            case tasks.Violation():
                violations = curve().violations(learner, model.weights, task.tolerance)
                return Outcome(numbers=encode_numbers([violations[-1], max(violations)]))
        raise AssertionError(task)

    def _renew_variate(self, task: tasks.Variate, model: Model, memory: Memory) -> Outcome:
        """SCAFFOLD's option II, or with no training its option I."""
        learner, training = self._learner(model, task.penalty), task.training
        old = new = _variate(memory, model)
        if training is None:
            new = learner.gradient(model.weights)
        elif training.rate:
            steps = training.epochs * math.ceil(len(self._windows.train) / training.batch)
            moved = model.weights - _left_by("Train(keep=True)", memory.kept, model)
            new = moved / (steps * training.rate) - _left_by("Correct", memory.correction, model)
        vector, evaluations = new - old if task.change else new, learner.gradient_evaluations
        return Outcome(vector, memory=Memory(variate=new), gradient_evaluations=evaluations)

    def _tuned(
        self, learner: Learner, model: Model, training: tasks.Training, random: np.random.Generator
    ) -> Model:
        windows, scaler = self._windows.tuning, self._own_scaler(model)
        weights, _ = learner.train(model.weights, random, regimen_of(training, learner.records))
        tuned = model.with_weights(weights).with_scaler(scaler)
        if not training.personal or model.graph.window == 1:  # a feature record has no level
            return tuned
        return tuned.with_levels(usual_levels(scaler.apply(windows.x), windows.y, model.graph.classes))

    def _adopt(self, model: Model) -> Outcome:
        self._keep(model)
        return Outcome()

    def _evaluate(self, model: Model) -> Outcome:
        confusion = self._confusion(model, slice(None))
        return Outcome(counts=[*confusion.ravel().tolist(), model.kernel_zeros])

    def spot_check(self, model: Model, most: int) -> tuple[int, int]:
        """How many of at most so many test windows, evenly spaced, the model gets right, and of how many."""
        confusion = self._confusion(
            model, slice(None, None, max(math.ceil(len(self._windows.test) / most), 1))
        )
        return int(confusion.trace()), int(confusion.sum())

    def _confusion(self, model: Model, part: slice) -> Labels:
        test, classes = self._windows.test, model.graph.classes
        if not len(test):
            return np.zeros((classes, classes), np.int64)
        scaled = self._own_scaler(model).apply(test.x[part])
        learner = self._learners(model.graph, scaled, test.y[part], model.mask, 0)
        return learner.confusion(model.weights, classes, model.levels)

    def _learner(self, model: Model, penalty: float) -> Learner:
        # On a device that trains, these are its training windows.
        windows, scaler = self._windows.tuning, self._own_scaler(model)
        if self._scaled is None or self._scaled[0] != scaler:
            self._scaled = scaler, scaler.apply(windows.x)
        return self._learners(model.graph, self._scaled[1], windows.y, model.trainable, penalty)

    def _own_scaler(self, model: Model) -> Scaler:
        if model.scaler not in self._scalers:
            self._scalers = {model.scaler: model.scaler.for_device(self._windows.tuning.x)}
        return self._scalers[model.scaler]


def _left_by(task: str, vector: Floats | None, model: Model) -> Floats:
    if vector is None or vector.shape != model.weights.shape:
        raise ProtocolError(f"this task needs what an earlier {task} left")
    return vector


def _variate(memory: Memory, model: Model) -> Floats:
    """Zero until the device has trained."""
    return 0 * model.weights if memory.variate is None else _left_by("Variate", memory.variate, model)
