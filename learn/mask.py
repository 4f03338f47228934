"""Which weights of a model are kept."""

from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from learn.errors import LearnError
from learn.layout import Bools, Floats, Layout

Float = TypeVar("Float", np.float32, np.float64)


class Mask:
    """Immutable, so that what is derived from it is computed once and shared."""

    def __init__(self, keep: Bools) -> None:
        self.keep = np.array(keep, np.bool_)
        self.keep.flags.writeable = False
        self.size = len(self.keep)
        self.active = int(np.count_nonzero(self.keep))

    @classmethod
    def dense(cls, size: int) -> "Mask":
        return cls(np.ones(size, np.bool_))

    @classmethod
    def from_blob(cls, blob: bytes, size: int) -> "Mask":
        if not blob:
            return cls.dense(size)
        if len(blob) != (size + 7) // 8:
            raise LearnError(f"a mask of {len(blob):,} bytes does not fit {size:,} weights")
        return cls(np.unpackbits(np.frombuffer(blob, np.uint8), count=size).view(np.bool_))

    @cached_property
    def blob(self) -> bytes:
        """One bit a weight, or nothing if all are kept."""
        return b"" if self.positions is None else np.packbits(self.keep).tobytes()

    @cached_property
    def positions(self) -> NDArray[np.intp] | None:
        """Of the kept weights; None if all are kept."""
        return None if self.active == self.size else np.flatnonzero(self.keep)

    @cached_property
    def _factors(self) -> Floats:
        return self.keep.astype(np.float32)

    def sizes(self, layout: Layout) -> NDArray[np.intp]:
        """How many weights of each tensor are kept."""
        if layout.size != self.size:
            raise LearnError(f"a mask of {self.size:,} weights does not fit {layout.size:,}")
        return np.array([np.count_nonzero(self.keep[span]) for _, span in layout.spans()])

    def kept(self, vector: Floats) -> Floats:
        return vector if self.positions is None else vector.take(self.positions)

    def spread(self, kept: NDArray[Float]) -> NDArray[Float]:
        """The inverse of `kept`, with zeros at the removed positions."""
        if self.positions is None:
            return kept
        vector = np.zeros(self.size, kept.dtype)
        vector[self.positions] = kept
        return vector

    def apply(self, vector: Floats) -> Floats:
        """Zeroes the removed positions, in place."""
        if self.positions is not None:
            vector *= self._factors
        return vector
