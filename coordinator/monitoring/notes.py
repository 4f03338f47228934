"""Reads what a strategy noted about its rounds. One of the user's own may note anything, or nothing."""

import statistics
from collections import Counter, defaultdict
from typing import Any

import msgspec

from coordinator.monitoring import views
from coordinator.monitoring.totals import Totals
from coordinator.store import Round
from learn.model import Model


class _Change(msgspec.Struct):
    pruned: int = 0
    regrown: int = 0
    shape: list[int] | None = None  # if the pruned weights have left the model


class _ClusterNotes(msgspec.Struct):
    devices: list[str] = []
    loss: float | None = None
    candidates: dict[str, float | None] = {}
    chosen: str | None = None
    layers: dict[str, _Change] = {}


class History:
    """Takes a run's rounds in order."""

    def __init__(self) -> None:
        self.rounds: list[views.Round] = []
        self._changes: defaultdict[tuple[int, str], Counter[str]] = defaultdict(Counter)

    def take(self, stored: Round, totals: Totals) -> None:
        clusters = _clusters_in(stored.notes)
        for position, notes in enumerate(clusters):
            for name, change in notes.layers.items():
                gone = change.pruned if change.shape else 0
                self._changes[position, name].update(pruned=change.pruned, regrown=change.regrown, gone=gone)
        losses = [notes.loss for notes in clusters if notes.loss is not None]
        self.rounds.append(
            views.Round(
                round=stored.number,
                phase=str(stored.notes.get("phase", "")),
                seconds=stored.seconds,
                loss=statistics.fmean(losses) if losses else None,
                accuracy=totals.accuracy.get(stored.number),
                measured_bytes=totals.measured[stored.number],
                formula_bytes=totals.formula[stored.number],
                clusters=[_cluster_round(notes) for notes in clusters],
            )
        )

    def clusters(self, models: list[Model]) -> list[views.Cluster]:
        return [
            views.Cluster(
                cluster=position,
                model=f"cluster-{position}" if len(models) > 1 else "shared",
                sha256=model.sha256,
                layers=self._layers(position, model),
            )
            for position, model in enumerate(models)
        ]

    def _layers(self, cluster: int, model: Model) -> list[views.Layer]:
        layers = []
        for tensor, span in model.graph.layout.kernels():
            changes = self._changes[cluster, tensor.name]
            weights = tensor.size + changes["gone"]
            layers.append(
                views.Layer(
                    name=tensor.name,
                    weights=weights,
                    sparsity=1 - int(model.mask.keep[span].sum()) / weights,
                    pruned=changes["pruned"],
                    regrown=changes["regrown"],
                )
            )
        return layers


def _clusters_in(notes: dict[str, Any]) -> list[_ClusterNotes]:
    try:
        return msgspec.convert(notes.get("clusters", []), list[_ClusterNotes])
    except msgspec.ValidationError:
        return []


def _cluster_round(notes: _ClusterNotes) -> views.ClusterRound:
    return views.ClusterRound(
        devices=len(notes.devices),
        loss=notes.loss,
        candidates=notes.candidates,
        chosen=notes.chosen,
        pruned=sum(change.pruned for change in notes.layers.values()),
        regrown=sum(change.regrown for change in notes.layers.values()),
    )
