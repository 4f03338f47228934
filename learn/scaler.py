"""Standardises windows, channel by channel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from learn.errors import LearnError
from learn.layout import Floats

Moments = NDArray[np.float64]  # [2, channel]: means, then mean squares

_LEAST_SHARE_OF_POOLED_SCALE = 0.05  # or a channel that barely moved in training would later swamp the rest


def moments_of(windows: Floats) -> Moments:
    samples = windows.reshape(-1, windows.shape[-1])
    sums = samples.sum(axis=0, dtype=np.float64)
    squares = np.einsum("ij,ij->j", samples, samples, dtype=np.float64)
    return np.stack([sums / len(samples), squares / len(samples)])


@dataclass(frozen=True)
class Scaler:
    """With `per_device`, a device that has training windows uses their moments in place of these."""

    blob: bytes = b""  # empty: no scaling. Else one byte for per_device, then float32 means and scales

    @classmethod
    def from_moments(
        cls, moments: Moments, *, per_device: bool = False, least: Floats | float = 0
    ) -> "Scaler":
        mean, mean_square = moments.reshape(2, -1)
        spread = np.maximum(np.sqrt(np.maximum(mean_square - mean**2, 0)), least)
        # A channel that never changes has only rounding noise, which must not be blown up.
        scale = np.where(spread > 1e-6 * np.abs(mean) + 1e-30, spread, 1)
        return cls(bytes([per_device]) + np.stack([mean, scale]).astype("<f4").tobytes())

    @classmethod
    def own(cls, channels: int) -> "Scaler":
        """For devices that all have training windows, when no moments were pooled."""
        return cls(b"\1" + bytes(8 * channels))

    @property
    def per_device(self) -> bool:
        return self.blob[:1] == b"\1"

    def for_device(self, training_windows: Floats) -> "Scaler":
        if self.per_device and len(training_windows):
            least = _LEAST_SHARE_OF_POOLED_SCALE * self.mean_and_scale(training_windows.shape[-1])[1]
            return Scaler.from_moments(moments_of(training_windows), least=least)
        return self

    def mean_and_scale(self, channels: int) -> tuple[Floats, Floats]:
        if not self.blob:
            return np.zeros(channels, np.float32), np.ones(channels, np.float32)
        if len(self.blob) != 1 + 8 * channels:
            raise LearnError(f"the scaler does not fit {channels} channels")
        mean, scale = np.frombuffer(self.blob[1:], "<f4").reshape(2, channels)
        return mean, scale

    def apply(self, windows: Floats) -> Floats:
        if not self.blob:
            return windows
        mean, scale = self.mean_and_scale(windows.shape[-1])
        scaled = windows - mean
        scaled /= scale
        return scaled
