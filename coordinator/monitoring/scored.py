"""The part of RUN/report.json that a picture shows, so that the two cannot disagree."""

from pathlib import Path

import msgspec

from coordinator.monitoring import views
from coordinator.report import FILE_NAME, DeviceReport
from learn.metrics import Accuracy


class Scored(msgspec.Struct):
    run: str
    scored_on: str
    accuracy: Accuracy | None
    accuracy_held_out: Accuracy | None
    sparsity: float
    missing_devices: set[str]
    devices: dict[str, DeviceReport]

    @classmethod
    def read(cls, folder: Path, run: str) -> "Scored | None":
        try:
            scored = msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=cls)
        except (FileNotFoundError, ValueError, msgspec.DecodeError):
            return None
        return scored if scored.run == run else None

    def result(self) -> views.Result | None:
        if not (accuracy := self.accuracy):
            return None
        held_out = self.accuracy_held_out
        return views.Result(
            accuracy=self._spread(accuracy, trained=True),
            held_out=self._spread(held_out, trained=False) if held_out and held_out != accuracy else None,
            macro_balanced=accuracy.macro_balanced,
            macro_f1=accuracy.macro_f1,
            confusion=accuracy.confusion,
        )

    def _spread(self, accuracy: Accuracy, *, trained: bool) -> views.Spread:
        tied = [name for name, own in self.devices.items() if own.accuracy == accuracy.worst]
        worst = min(tied, key=lambda name: bool(self.devices[name].train_records) != trained, default="")
        return views.Spread(
            devices=accuracy.devices,
            mean=accuracy.mean,
            std=accuracy.std,
            worst=accuracy.worst,
            worst_device=worst,
        )

    def state_of(self, device: str) -> views.DeviceState:
        if device not in self.devices:
            return "missing"
        return "offline" if device in self.missing_devices else "finished"
