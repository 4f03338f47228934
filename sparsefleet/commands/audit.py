"""`audit`."""

import argparse
import sys
from pathlib import Path

from sparsefleet.commands.options import Commands

_PROBLEMS_SHOWN = 10


def register(commands: Commands) -> None:
    about = "set a run's measured bytes against the formula; fails if they do not reconcile"
    parser = commands.add_parser("audit", help=about, description=about)
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument(
        "--by",
        choices=["round", "device", "all"],
        help="print CSV instead, for each round, each device, or all (round, device and direction)",
    )
    parser.set_defaults(run=_audit)


def _audit(args: argparse.Namespace) -> int:
    from coordinator.audit import audit
    from sparsefleet.audit_text import audit_summary, ledger_csv

    result = audit(args.folder)
    sys.stdout.writelines(ledger_csv(result.accounts, args.by) if args.by else [audit_summary(result) + "\n"])
    for problem in result.problems[:_PROBLEMS_SHOWN]:
        print(f"error: {problem}", file=sys.stderr)
    if len(result.problems) > _PROBLEMS_SHOWN:
        print(f"error: and {len(result.problems) - _PROBLEMS_SHOWN} more", file=sys.stderr)
    return 1 if result.problems else 0
