"""The support-shift task of CovFedAvg (arXiv:2610.39902): one rule, of which each device sees another part.

The records are synthetic. The paper does not give its teacher network, so this one is our own.
"""

import numpy as np

from replay.builtin_tasks import SUPPORT_SHIFT
from replay.dataset import Dataset, numbered_names
from replay.errors import DataError
from replay.shard import Segment, Shard
from replay.synthetic import MAX_SUBJECTS

DEFAULT_DEVICES = 6
RECORDS = 640  # on each device: 256 to train on, 256 to test on and 128 set aside
REACH = 3.0  # the devices' intervals of the first input cover (−REACH, REACH)
HIDDEN = 12
NOISE = 0.5  # on the teacher's logits
_GROUP = 5  # the task's shares of a class are whole numbers if its count is a multiple of this


def generate(subjects: int, seed: int) -> Dataset:
    """The teacher is the same for every seed; the records are not."""
    if subjects > MAX_SUBJECTS:
        raise DataError(f"synthetic data is limited to {MAX_SUBJECTS:,} devices, not {subjects:,}")
    inputs, classes = len(SUPPORT_SHIFT.channels), len(SUPPORT_SHIFT.labels)
    teacher = np.random.default_rng(0)
    hidden = teacher.normal(0, inputs**-0.5, (inputs, HIDDEN))
    head = teacher.normal(0, 2 * HIDDEN**-0.5, (HIDDEN, classes))
    edges, shards = np.linspace(-REACH, REACH, subjects + 1), []
    for index, name in enumerate(numbered_names("s", subjects)):
        rng = np.random.default_rng([seed % 2**64, index])
        x = rng.standard_normal((8 * RECORDS, inputs))
        x[:, 0] = rng.uniform(edges[index], edges[index + 1], len(x))
        y = (np.tanh(x @ hidden) @ head + rng.normal(0, NOISE, (len(x), classes))).argmax(axis=1)
        counts = _GROUP * np.bincount(y[: RECORDS // _GROUP], minlength=classes)
        parts = [x[y == label][:count] for label, count in enumerate(counts)]
        segments = tuple(
            Segment(name, label, len(part))
            for label, part in zip(SUPPORT_SHIFT.labels, parts, strict=True)
            if len(part)
        )
        samples = np.concatenate(parts, dtype=np.float32)
        shards.append(
            Shard(name, SUPPORT_SHIFT, samples, segments, "synthetic support shift", synthetic=True)
        )
    return Dataset(SUPPORT_SHIFT, shards)
