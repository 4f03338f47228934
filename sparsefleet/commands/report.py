"""`report`."""

import argparse
from pathlib import Path

from sparsefleet.commands.options import Commands
from sparsefleet.errors import require_extra


def register(commands: Commands) -> None:
    about = "write a run's charts and tables as one HTML file; several runs are compared"
    parser = commands.add_parser("report", help=about, description=about)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--out", type=Path, metavar="FILE.html", help="(report.html in the first RUN)")
    parser.add_argument("--csv", type=Path, metavar="DIR", help="also write each table there")
    parser.add_argument("--overwrite", action="store_true", help="replace files that are not earlier reports")
    parser.set_defaults(run=_report)


def _report(args: argparse.Namespace) -> None:
    require_extra("coordinator")
    from sparsefleet.reporting import report

    for path in report(*args.runs, out=args.out, csv=args.csv, overwrite=args.overwrite):
        print(f"wrote {path}")
