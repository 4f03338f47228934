"""A picture as Prometheus metrics. The client library escapes the labels."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from coordinator.monitoring.status import Attendance, Stage
from coordinator.monitoring.views import Picture

_RUN_STATES = (*get_args(Stage), "pausing", "stopping", "interrupted")
_DEVICE_STATES = (*get_args(Attendance), "finished", "unknown")

# Name, field of a device, factor to the base unit, help.
_OF_A_DEVICE = (
    ("last_contact_timestamp_seconds", "last_contact", 1, "When it was last heard"),
    ("training_seconds", "training_seconds", 1, "Its latest training's working time"),
    ("memory_bytes", "memory_mb", 2**20, "Its peak resident memory"),
    ("temperature_celsius", "celsius", 1, "Its temperature, where known"),
    ("accuracy_ratio", "accuracy", 0.01, "Its latest accuracy"),
)


def exposition(picture: Picture) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(picture))
    return generate_latest(registry)


class _Collector(Collector):
    def __init__(self, picture: Picture) -> None:
        self._picture = picture

    def collect(self) -> Iterator[Metric]:
        yield from self._of_the_run()
        yield from self._of_devices()
        if self._picture.run.catching_up is None:  # or a rate would count the reading as traffic
            yield from self._of_bytes()

    def _of_the_run(self) -> Iterator[Metric]:
        run, rounds = self._picture.run, self._picture.rounds
        about = {"run": run.id, "name": run.name, "recipe": run.recipe_name, "data": run.data}
        yield _gauge("run_info", "Which run this is", list(about), {tuple(about.values()): 1})
        states = {(state,): state == run.state for state in _RUN_STATES}
        yield _gauge("run_state", "1 for the state that the run is in", ["state"], states)
        for name, about_it, value in (
            ("rounds_planned", "Rounds in the recipe", run.rounds),
            ("rounds_completed", "Rounds committed", run.rounds_completed),
            ("round_seconds", "The latest round's length", rounds[-1].seconds if rounds else None),
            ("remaining_seconds", "Estimated time until the last round ends", run.seconds_left),
            ("loss", "The latest round's training loss", rounds[-1].loss if rounds else None),
            ("sparsity_ratio", "Share of kernel weights that are pruned", run.sparsity),
        ):
            yield _gauge(name, about_it, [], {(): value})
        if accuracy := run.result.accuracy if run.result else run.accuracy:
            over = {(name,): getattr(accuracy, name) / 100 for name in ("mean", "std", "worst")}
            yield _gauge("accuracy_ratio", "The latest accuracy over devices", ["statistic"], over)

    def _of_devices(self) -> Iterator[Metric]:
        run, devices = self._picture.run, self._picture.devices
        counts = {(state,): run.device_states.get(state, 0) for state in _DEVICE_STATES}
        yield _gauge("devices", "Devices in each state", ["state"], counts)
        up = {(one.name, one.board): one.state in ("working", "ready", "joining") for one in devices}
        yield _gauge("device_up", "1 while the coordinator has it on the line", ["device", "board"], up)
        for name, field, factor, about in _OF_A_DEVICE:
            known = {(one.name,): v * factor for one in devices if (v := getattr(one, field)) is not None}
            yield _gauge(f"device_{name}", about, ["device"], known)

    def _of_bytes(self) -> Iterator[Metric]:
        measured = CounterMetricFamily("sparsefleet_bytes", "Measured bytes", labels=["item", "direction"])
        formula = CounterMetricFamily("sparsefleet_formula_bytes", "Bytes by the formula", labels=["item"])
        for line in self._picture.ledger:
            measured.add_metric([line.item, "down"], line.down)
            measured.add_metric([line.item, "up"], line.up)
            if line.formula is not None:
                formula.add_metric([line.item], line.formula)
        each = CounterMetricFamily("sparsefleet_device_bytes", "Its bytes, both ways", labels=["device"])
        for device in self._picture.devices:
            each.add_metric([device.name], device.bytes_down + device.bytes_up)
        yield from (measured, formula, each)


def _gauge(name: str, about: str, labels: list[str], values: Mapping[Any, float | None]) -> Metric:
    gauge = GaugeMetricFamily(f"sparsefleet_{name}", about, labels=labels)
    for key, value in values.items():
        if value is not None:
            gauge.add_metric(key, float(value))
    return gauge
