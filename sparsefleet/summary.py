"""What the commands print about a run."""

import shlex
from pathlib import Path

from coordinator.evaluation import Evaluation
from coordinator.report import FILE_NAME, Report


def _megabytes(count: int) -> str:
    return f"{count / 2**20:,.2f} MB"


def run_summary(report: Report, folder: Path) -> str:
    rows = [("data", report.data), ("recipe", f"{report.recipe_name}, {report.rounds_completed} rounds")]
    if accuracy := report.accuracy:
        where = f"{report.scored_on}, {report.recipe.split} split"
        rows += [
            ("accuracy", f"{accuracy.mean:.2f}% mean of {accuracy.devices} devices ({where})"),
            ("fairness", f"{accuracy.std:.2f} points standard deviation; worst device {accuracy.worst:.2f}%"),
            ("balanced", f"{accuracy.macro_balanced:.2f}% macro, {accuracy.worst_balanced:.2f}% worst"),
        ]
    else:
        rows.append(("accuracy", "not measured: no device has windows to score on"))
    if (held_out := report.accuracy_held_out) and held_out != accuracy:
        rows.append(
            ("held out", f"{held_out.mean:.2f}% mean of {held_out.devices} subjects who never trained")
        )
    if report.missing_devices:
        rows.append(("missing", f"not scored: {', '.join(report.missing_devices)}"))
    rows += [("flagged", f"{device}: {why}") for device, why in report.flagged_devices.items()]
    if secure := report.secure:
        clipped = f"{secure.clipped:,} of {secure.values:,} values clipped"
        rows.append(("secure", f"{secure.sums} sums unmasked, {secure.failed} failed; {clipped}"))
    traffic, run = report.bytes, shlex.quote(str(folder))
    formula = f"{_megabytes(traffic.formula)} for weights"
    if traffic.formula_extended > traffic.formula:
        formula += f", {_megabytes(traffic.formula_extended)} in all"
    rows += [
        ("sparsity", f"{report.sparsity:.1%} of kernel weights are zero or gone in the tested models"),
        ("bytes", f"{_megabytes(traffic.wire)} on the wire; the formula has {formula}"),
        ("report", str(folder / FILE_NAME)),
        ("next", f"sparsefleet report {run}    charts, as one HTML file"),
        ("", f"sparsefleet audit {run}     the bytes against the formula"),
    ]
    if report.rounds_completed:
        rows.append(("", f"sparsefleet export {run} --format onnx --out models"))
    return "\n" + "\n".join(f"{name:<9} {text}" for name, text in rows)


def evaluation_table(evaluation: Evaluation) -> str:
    def cell(percent: float | None) -> str:
        return "-" if percent is None else f"{percent:.1f}"

    columns = evaluation.columns.values()
    rows = [["device", "windows", *evaluation.columns]]
    for device, records in evaluation.test_records.items():
        rows.append([device, str(records), *(cell(column.by_device.get(device)) for column in columns)])
    for measure in ("mean", "std", "worst"):
        rows.append([measure, "", *(cell(getattr(column.accuracy, measure, None)) for column in columns)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(text.rjust(width) for text, width in zip(row, widths, strict=True)) for row in rows]
    compared = max(column.accuracy.devices if column.accuracy else 0 for column in columns)
    footer = f"The last three rows are over the {compared} devices that have every model."
    return "\n".join([f"\nAccuracy in percent, on test windows of {evaluation.data}", *lines, footer])
