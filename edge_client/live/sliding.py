"""A windower with a quick way for samples that come a step at a time."""

import numpy as np

from replay.shard import Samples
from replay.task import Task
from replay.windower import Windower


class SlidingWindower(Windower):
    """Making a new array for each window costs a quarter of the time that a small model takes on it."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.last = np.empty((1, task.window, len(task.channels)), np.float32)
        overlap = max(0, task.window - task.step)
        self._overlap = self.last[0, task.window - overlap :]
        # Bytes move with less ado than arrays do.
        memory, kept = self.last.data.cast("B"), self._overlap.nbytes
        self._front, self._back, self._fresh = memory[:kept], memory[len(memory) - kept :], memory[kept:]
        self.slides_by: int | None = None  # a step, while the stream stands at the end of a window

    def reset(self) -> None:
        self.slides_by = None
        super().reset()

    def slide(self, samples: Samples) -> None:
        """`push` for exactly `slides_by` samples, which leaves the window in `last`."""
        self._front[:] = self._back
        self._fresh[:] = samples.tobytes()

    def push(self, samples: Samples) -> Samples:
        if self.slides_by:
            self.reset()
            super().push(self._overlap)
        windows = super().push(samples)
        if len(windows) and self.missing == self._step <= self._window:
            self.last[0], self.slides_by = windows[-1], self._step
        return windows
