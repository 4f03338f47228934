"""What `audit` prints."""

from collections.abc import Iterable, Iterator

import numpy as np

from coordinator.account_table import DIRECTIONS, FORMULA, SENT, SKIPPED, WIRE
from coordinator.accounts import Accounts
from coordinator.audit import Audit
from coordinator.ledger import ITEMS

_GROUPS_AT_ONCE = 4096


def audit_summary(audit: Audit) -> str:
    def row(name: str, *cells: int | str) -> str:
        return f"{name:<20}" + "".join(f"{cell:>15{',' * isinstance(cell, int)}}" for cell in cells)

    down, up = map(audit.accounts.in_direction, DIRECTIONS)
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


def ledger_csv(accounts: Accounts, by: str) -> Iterator[str]:
    """In pieces of whole lines."""
    part = {"round": slice(1), "device": slice(1, 2), "all": slice(2)}[by]
    yield ",".join([*("round", "device")[part], "direction", "formula", "skipped", "wire", *ITEMS]) + "\n"
    keys: Iterable[tuple[int | str, ...]] = accounts.table
    groups, sums = accounts.table.summed(key[part] for key in keys)
    order = sorted(range(len(groups)), key=groups.__getitem__)
    line = "%s,%s" + ",%d" * (3 + len(ITEMS)) + "\n"
    for first in range(0, len(order), _GROUPS_AT_ONCE):
        cells = sums[some := order[first : first + _GROUPS_AT_ONCE]]
        totals = cells[..., FORMULA:SENT].sum(axis=2), cells[..., SKIPPED:].sum(axis=2), cells[..., WIRE]
        yield "".join(
            line % (",".join(map(str, groups[number])), direction, *account)
            for number, row in zip(some, np.dstack([*totals, cells[..., :WIRE]]).tolist(), strict=True)
            for direction, account in zip(DIRECTIONS, row, strict=True)
        )
