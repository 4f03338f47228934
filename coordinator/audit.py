"""Whether a run's measured bytes reconcile with the formula, with each other and with its report."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from coordinator import report
from coordinator.accounts import Accounts
from coordinator.report import Bytes
from coordinator.store import open_store


class _Reported(msgspec.Struct):
    bytes: Bytes


@dataclass(frozen=True)
class Audit:
    accounts: Accounts
    bytes: Bytes
    problems: list[str]


def audit(run: str | Path) -> Audit:
    """An unfinished run is audited as far as it got."""
    folder = Path(run).expanduser()
    with open_store(folder) as store:
        accounts = Accounts(store)
    totals, problems = Bytes.of(accounts), list(accounts.problems)
    if not accounts.table:
        problems.append("the ledger is empty")
    if (path := folder / report.FILE_NAME).exists():
        try:
            reported = msgspec.json.decode(path.read_bytes(), type=_Reported).bytes
        except msgspec.DecodeError as error:
            problems.append(f"{path.name} cannot be read: {error}")
        else:
            problems += [
                f"{path.name} has another bytes.{name} than the ledger"
                for name in Bytes.__struct_fields__
                if getattr(reported, name) != getattr(totals, name)
            ]
    return Audit(accounts, totals, problems)
