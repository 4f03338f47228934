"""What the commands print about a run."""

import shlex
from collections import defaultdict
from pathlib import Path

from coordinator.accounts import Account, Accounts
from coordinator.audit import Audit
from coordinator.evaluation import Evaluation
from coordinator.ledger import ITEMS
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


def audit_summary(audit: Audit) -> str:
    def row(name: str, *cells: int | str) -> str:
        return f"{name:<20}" + "".join(f"{cell:>15{',' * isinstance(cell, int)}}" for cell in cells)

    down, up = (_grouped(audit.accounts, (2,))[(direction,)] for direction in ("down", "up"))
    lines = [row("bytes", "down", "up", "measured", "as float32", "skipped", "formula")]
    for item, measured in audit.bytes.items.items():
        term = audit.bytes.terms.get(item)
        charge = (term.covered, term.skipped, term.formula) if term else ()
        if measured or any(charge) or not term:
            lines.append(row(item.replace("_", " "), down.items[item], up.items[item], measured, *charge))
    lines += [
        row("sum of the items", down.items.total(), up.items.total(), sum(audit.bytes.items.values())),
        row("devices' own count", down.wire, up.wire, audit.bytes.wire),
    ]
    if audit.bytes.tls:
        lines.append(f"TLS and WebSocket framing took another {audit.bytes.tls:,} bytes.")
    if audit.bytes.unknown_bound:
        lines.append(f"Up to {audit.bytes.unknown_bound:,} more bytes were never reported by their device.")
    lines.append("The ledger does NOT reconcile." if audit.problems else "The ledger reconciles.")
    return "\n".join(lines)


def ledger_csv(accounts: Accounts, by: str) -> str:
    parts = {"round": (0, 2), "device": (1, 2), "all": (0, 1, 2)}[by]
    header = [("round", "device", "direction")[part] for part in parts]
    lines = [",".join([*header, "formula", "skipped", "wire", *ITEMS])]
    for key, account in sorted(_grouped(accounts, parts).items()):
        totals = [account.formula.total(), account.skipped.total(), account.wire]
        lines.append(",".join(map(str, [*key, *totals, *(account.items[item] for item in ITEMS)])))
    return "\n".join(lines)


def _grouped(accounts: Accounts, parts: tuple[int, ...]) -> dict[tuple[object, ...], Account]:
    """Sums the rows that agree in these parts of (round, device, direction)."""
    groups: defaultdict[tuple[object, ...], Account] = defaultdict(Account)
    for key, account in accounts.rows.items():
        groups[tuple(key[part] for part in parts)].add(account)
    return groups
