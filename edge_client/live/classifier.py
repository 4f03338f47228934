"""From blocks of samples to predictions. `replay` and a device both use this."""

from dataclasses import dataclass

import msgspec

from edge_client.live.sliding import SlidingWindower
from export.board.runtime import Classifier
from export.errors import ModelError
from replay.lines import Block
from replay.task import Task

ID_LENGTH = 12


@dataclass(frozen=True)
class LoadedModel:
    id: str  # the start of its SHA-256
    task: Task
    runtime: Classifier

    @classmethod
    def of(cls, runtime: Classifier) -> "LoadedModel":
        try:
            task = msgspec.convert(runtime.metadata["task"], Task)
            digest = msgspec.convert(runtime.metadata["model_sha256"], str)
        except (KeyError, msgspec.ValidationError):
            raise ModelError("the model does not name its task: use one from `sparsefleet export`") from None
        return cls(digest[:ID_LENGTH], task, runtime)


class Prediction(msgspec.Struct, gc=False):
    sample: int  # how many samples the stream had given when this window was complete
    time: float | None  # of the window's last sample, if the stream has times
    label: str
    confidence: float
    truth: str | None  # the stream's own label, if the whole window has the same one
    model: str


def same_signal(one: Task, other: Task) -> bool:
    return (one.channels, one.units, one.rate_hz) == (other.channels, other.units, other.rate_hz)


class StreamClassifier:
    """Its work for each window is kept small: a pruned model takes only tens of microseconds itself."""

    def __init__(self, model: LoadedModel) -> None:
        self.model = model
        self._windower = SlidingWindower(model.task)
        self._predict_last = model.runtime.bound_to(self._windower.last)
        self._samples = 0
        self._truth: str | None = None
        self._truth_from = model.task.window  # the end of the first window that has only that label

    @property
    def missing(self) -> int:
        """How many more samples complete the next window."""
        return self._windower.missing

    def use(self, model: LoadedModel) -> None:
        """The window being gathered goes to the new model, unless that takes windows of another kind."""
        old, new = self.model.task, model.task
        if not (same_signal(old, new) and (old.window, old.step) == (new.window, new.step)):
            self._windower, self._truth_from = SlidingWindower(new), self._samples + new.window
        self.model, self._predict_last = model, model.runtime.bound_to(self._windower.last)

    def push(self, block: Block) -> list[Prediction]:
        windower, model, samples, times = self._windower, self.model, block.samples, block.times
        if len(samples) != windower.slides_by or block.after_gap or block.label != self._truth:
            return self._push_any(block)
        # Exactly one more step of the same: `_push_any` with all that this case does not need left out.
        self._samples = end = self._samples + windower.slides_by
        windower.slide(samples)
        row = self._predict_last()
        best = max(row)  # on a few classes, several times as quick as numpy's argmax
        time = None if times is None else times.item(-1)
        truth = self._truth if end >= self._truth_from else None
        return [Prediction(end, time, model.task.labels[row.index(best)], best, truth, model.id)]

    def _push_any(self, block: Block) -> list[Prediction]:
        model, task, start = self.model, self.model.task, self._samples
        if block.after_gap:
            self._windower.reset()
        if block.label != self._truth:
            self._truth, self._truth_from = block.label, start + task.window
        self._samples += len(block.samples)
        ends = range(start + self._windower.missing, self._samples + 1, task.step)
        windows = self._windower.push(block.samples)
        predictions = []
        for row, end in zip(model.runtime.predict(windows).tolist() if ends else [], ends, strict=True):
            best = max(row)
            time = None if block.times is None else block.times.item(end - start - 1)
            truth = self._truth if end >= self._truth_from else None
            predictions.append(Prediction(end, time, task.labels[row.index(best)], best, truth, model.id))
        return predictions
