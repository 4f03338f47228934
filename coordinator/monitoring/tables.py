"""A picture as flat tables, for CSV files and pandas."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any, Literal, NamedTuple, get_args

from coordinator.monitoring.views import Device, Layer, LedgerLine, Picture, Spread
from replay.stream_report import spreadsheet_cell

TableName = Literal["rounds", "devices", "ledger", "layers", "candidates", "confusion"]
TABLE_NAMES: tuple[TableName, ...] = get_args(TableName)


class Table(NamedTuple):
    columns: list[str]
    rows: Iterable[list[Any]]


def table(picture: Picture, name: TableName) -> Table:
    match name:
        case "rounds":
            own = ["round", "phase", "seconds", "loss", "measured_bytes", "formula_bytes"]
            spread = _names(Spread)
            rows = (_cells(one, own) + _cells(one.accuracy, spread) for one in picture.rounds)
            return Table(own + [f"accuracy_{column}" for column in spread], rows)
        case "devices":
            columns = _names(Device)
            return Table(columns, (_cells(device, columns) for device in picture.devices))
        case "ledger":
            columns = _names(LedgerLine)
            return Table(columns, (_cells(line, columns) for line in picture.ledger))
        case "layers":
            columns = _names(Layer)
            rows = (
                [one.cluster, *_cells(layer, columns)] for one in picture.clusters for layer in one.layers
            )
            return Table(["cluster", *columns], rows)
        case "candidates":
            rows = (
                [one.round, position, candidate, loss, candidate == cluster.chosen]
                for one in picture.rounds
                for position, cluster in enumerate(one.clusters)
                for candidate, loss in cluster.candidates.items()
            )
            return Table(["round", "cluster", "candidate", "loss", "chosen"], rows)
        case "confusion":
            labels, result = picture.run.labels, picture.run.result
            rows = (
                [truth, predicted, windows]
                for truth, row in zip(labels, result.confusion if result else [], strict=False)
                for predicted, windows in zip(labels, row, strict=True)
            )
            return Table(["true", "predicted", "windows"], rows)


def table_of_all(pictures: Sequence[Picture], name: TableName) -> Table:
    tables = [(picture.run.name, table(picture, name)) for picture in pictures]
    return Table(["run", *tables[0][1].columns], ([run, *row] for run, own in tables for row in own.rows))


def as_csv(source: Table) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(source.columns)
    writer.writerows(map(spreadsheet_cell, row) for row in source.rows)
    return text.getvalue()


def _names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def _cells(source: object, columns: list[str]) -> list[Any]:
    return [getattr(source, column) if source else None for column in columns]
