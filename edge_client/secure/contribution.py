"""A task's result on its way into a secure sum: what it is about, and its encoding."""

import math
from collections.abc import Sequence

import numpy as np

from edge_client.work import Outcome
from learn.errors import LearnError
from learn.model import Model
from learn.sums import DIVERGED_TIMES_THE_BOUND, OUTPUTS, READING_OFFSET, shortened, update_limit
from wire import tasks
from wire.errors import ProtocolError
from wire.messages import SecureWork, Welcome
from wire.secure.fixed_point import FixedPoint
from wire.secure.messages import Encoding, digest_of


class Contribution:
    """Its `subjects` are shared by every result so like it that a difference of sums would reveal it.

    They leave out the query's number and the task's settings, and the round if the result does not depend
    on it. A `reference` is a subject that this contribution uses, but only within a difference.
    """

    def __init__(
        self, welcome: Welcome, work: SecureWork, models: Sequence[Model], outcome: Outcome, records: int
    ):
        run, task, hashes = welcome.run, work.task, [model.sha256 for model in models]
        self._task, self._models, self._vector = task, models, outcome.vector
        self._numbers = np.frombuffer(outcome.numbers, "<f8")
        if not (
            np.isfinite(self._numbers).all() and (self._vector is None or np.isfinite(self._vector).all())
        ):
            raise LearnError("training diverged: its values are not all finite; lower the learning rate")
        if work.relative and not (isinstance(task, tasks.Losses) and models):
            raise ProtocolError("only losses can be relative")
        if isinstance(task, tasks.Variate) and task.training:
            raise ProtocolError("a variate made of the trained weights would put them in a second sum")
        first = hashes[:1] if work.relative else []
        if first:
            self._numbers = self._numbers - self._numbers[0]
        self._weight = records if work.by_records else 1
        data = welcome.task, welcome.dataset, welcome.split, welcome.validation, welcome.seed
        self.question = digest_of(run, data, work.round, task, hashes, work.by_records, work.relative)
        self.manner = digest_of(work.by_records, first)[:16]

        subjects: list[tuple[object, ...]]
        if self._vector is None:
            kind = type(task).__name__
            subjects = [(kind, one) for one in hashes if one not in first] if hashes else [(kind,)]
        else:
            # A round's weights, curve gradients and centroid all follow from the one training.
            subjects = [("probe" if task.returns == "dense gradient" else "round", work.round)]
            if getattr(getattr(task, "training", task), "batch", records) >= records:
                subjects.append(("whole gradient", hashes[0]))
        self.subjects = [digest_of(run, *subject)[:16] for subject in subjects]
        self.reference = [digest_of(run, type(task).__name__, one)[:16] for one in first]

    def encode(self, encoding: Encoding, members: int, random: np.random.Generator) -> bytes:
        """After the task's own numbers comes each segment's peak, from which later ranges follow.

        The two counts say whether the update was past its bound, and far past it. For moments they say
        whether the readings have any size, and give its logarithm.
        """
        vectors, numbers, counts = [], self._numbers.tolist(), [0, 0]
        if isinstance(self._task, tasks.Moments) and (size := math.sqrt(max(numbers[len(numbers) // 2 :]))):
            counts = [1, round(math.log2(size)) + READING_OFFSET]
        if self._vector is not None:
            model, is_weights = self._models[0], self._task.returns == "weights"
            carrier = model.carrier(dense=self._task.returns == "dense gradient")
            origin = carrier.kept(model.weights) if is_weights else 0
            update = carrier.kept(self._vector) - origin
            if encoding.bound:
                update, excess = shortened(update, update_limit(model.weights, encoding.bound, is_weights))
                counts = [int(excess > 1), int(excess > DIVERGED_TIMES_THE_BOUND)]
            if encoding.segments != carrier.sizes(model.graph.layout).tolist():
                raise ProtocolError("the encoding does not fit the model")
            if unknown := {output.name for output in encoding.outputs} - OUTPUTS.keys():
                raise ProtocolError(f"there is no output {min(unknown)!r}")
            vectors = [
                OUTPUTS[output.name](update + origin if output.name == "sign" else update)
                for output in encoding.outputs
            ]
            segments = np.split(np.abs(update), np.cumsum(encoding.segments)[:-1])
            numbers += [float(segment.max(initial=0)) for segment in segments]
        elif encoding.outputs or encoding.segments:
            raise ProtocolError("this task has no vector to encode")
        coder = FixedPoint(encoding, members, len(numbers), len(counts))
        return coder.encode(vectors, numbers, counts, self._weight, random)
