"""A sweep's results as rows of means over seeds, and those as CSV and Markdown."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coordinator.report import Report
from replay.stream_report import spreadsheet_cell
from sparsefleet.reproduce.jobs import Job, as_typed
from sparsefleet.reproduce.papers import Paper

Row = dict[str, str | int | float | None]

_MARKUP = re.compile(r"[\\|<`*&~]|\](?=\()|(?<![^\W_])_|_(?![^\W_])")  # inside a word, _ is plain
_MB = 2**20
MEASURES: dict[str, Callable[[Report], float | None]] = {
    "accuracy": lambda report: getattr(report.accuracy, "mean", None),
    "fairness": lambda report: getattr(report.accuracy, "std", None),
    "worst": lambda report: getattr(report.accuracy, "worst", None),
    "macro balanced": lambda report: getattr(report.accuracy, "macro_balanced", None),
    "worst balanced": lambda report: getattr(report.accuracy, "worst_balanced", None),
    "before fine-tuning": lambda report: getattr(report.accuracy_before_fine_tuning, "mean", None),
    "held out": lambda report: getattr(report.accuracy_held_out, "mean", None),
    "held out, untuned": lambda report: (
        getattr(report.accuracy_held_out_before_fine_tuning, "mean", None) if report.recipe.shots else None
    ),
    "sparsity %": lambda report: 100 * report.sparsity,
    "formula MB": lambda report: report.bytes.formula_extended / _MB,
    "wire MB": lambda report: report.bytes.wire / _MB,
    "wire bytes": lambda report: report.bytes.wire,
    "gradients M": lambda report: report.gradient_evaluations / 1e6,
}
_WITH_SPREAD = ("accuracy", "macro balanced")


@dataclass(frozen=True)
class Table:
    """What a sweep returns."""

    runs: list[tuple[Job, Report]]
    failures: list[tuple[Job, str]]
    paper: Paper | None = None

    @property
    def rows(self) -> list[Row]:
        """One for each data set, task, recipe and swept value."""
        groups: dict[str, list[tuple[Job, Report]]] = {}
        for job, report in self.runs:
            groups.setdefault(repr((job.data, job.task, job.recipe, job.swept)), []).append((job, report))
        return [self._row(group[0][0], [report for _, report in group]) for group in groups.values()]

    def to_csv(self) -> str:
        return _csv(self.rows)

    def runs_to_csv(self) -> str:
        return _csv(
            [
                {
                    **self._names(job, report),
                    "seed": report.recipe.seed,
                    **{name: measure(report) for name, measure in MEASURES.items()},
                    "folder": job.folder.name,
                }
                for job, report in self.runs
            ]
        )

    def to_markdown(self) -> str:
        """Without the empty columns. What each task's data was follows the table, then the failed runs."""
        rows, hidden = self.rows, MEASURES.keys() - set(self.paper.columns if self.paper else MEASURES)
        columns = [
            column
            for column in rows[0]
            if column.partition(", ")[0] not in {*hidden, "scored on", "data"}
            and any(row[column] is not None for row in rows)
        ]
        cells: list[Sequence[object]] = [columns, *([row[column] for column in columns] for row in rows)]
        lines = [[_markdown_cell(cell) for cell in line] for line in cells]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        table = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines]
        notes = dict.fromkeys(
            "- " + _markdown_cell(f"{row['task']}: {row['data']}; scored on {row['scored on']}")
            for row in rows
        )
        failed = [
            "- " + _markdown_cell(f"Not in the table: {job.title} failed: {why}")
            for job, why in self.failures
        ]
        return "\n".join([*table, "", *notes, *failed, ""])

    def _names(self, job: Job, report: Report) -> Row:
        """The name that the user gave stands in where two data sets or recipes would look alike."""
        task, recipe = report.task.name, report.recipe_name
        if any(
            other.task.name == task and (o.data, o.task) != (job.data, job.task) for o, other in self.runs
        ):
            task = " ".join(filter(None, [job.data, job.task]))
        if any(other.recipe_name == recipe and o.recipe != job.recipe for o, other in self.runs):
            recipe = job.recipe
        return {"task": task, "recipe": recipe, **{key: as_typed(value) for key, value in job.swept.items()}}

    def _row(self, job: Job, reports: Sequence[Report]) -> Row:
        row: Row = {**self._names(job, reports[0]), "seeds": len(reports)}
        figures = self.paper.figures_for(reports[0]) if self.paper and not job.is_dealt_anew else {}
        for name, measure in MEASURES.items():
            values = [value for value in map(measure, reports) if value is not None]
            row[name] = statistics.fmean(values) if values else None
            if name == "wire bytes":
                row[name] = round(statistics.fmean(values))
            if name in _WITH_SPREAD:
                row[f"{name}, sd"] = statistics.stdev(values) if len(values) > 1 else None
            if self.paper and name in self.paper.measures:
                row[f"{name}, {self.paper.source}"] = figures.get(name)
        return row | {"scored on": reports[0].scored_on, "data": reports[0].data}


def _csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *(map(spreadsheet_cell, row.values()) for row in rows)])
    return text.getvalue()


def _markdown_cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
    printable = "".join(character if character.isprintable() else " " for character in str(value))
    return "" if value is None else _MARKUP.sub(r"\\\g<0>", printable)
