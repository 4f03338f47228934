"""Labelled windows that a coordinator holds itself. Strategies import this, so it imports no file code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Pool(NamedTuple):
    """Those from one source."""

    x: NDArray[np.float32]  # [window, time, channel], in the sensor's own units
    y: NDArray[np.int64]
    calibrates: NDArray[np.bool_]  # of each window; the others validate
    unseen: bool = False  # no device trains on this source, so it has no scaling of its own
