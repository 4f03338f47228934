"""The `sparsefleet` command."""

import argparse
import io
import logging
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from sparsefleet.commands import (
    audit,
    bench,
    data,
    device,
    doctor,
    evaluate,
    export,
    fleet,
    model,
    plan,
    replay,
    report,
    reproduce,
    serve,
    train,
)
from sparsefleet.errors import USER_ERRORS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="sparsefleet", description="Federated learning on small boards.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    running, on_boards = (train, plan, reproduce), (device, fleet, doctor, model)
    for module in (*running, *on_boards, data, evaluate, export, replay, audit, report, serve, bench):
        module.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", handlers=[logging.NullHandler()])
    progress = logging.StreamHandler(sys.stdout)
    logging.getLogger("sparsefleet").handlers = [progress]
    logging.getLogger("sparsefleet").setLevel(logging.INFO)
    logging.raiseExceptions = False  # a closed pipe must not end a run
    # Also where a shell started us with SIGINT ignored, and for systemd's SIGTERM: clean up, then stop.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        return args.run(args) or 0
    except BrokenPipeError:
        return 1
    except USER_ERRORS as error:
        named_file = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named_file else str(error)  # type: ignore[union-attr]
        print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name != "onnxruntime":
            raise
        print(
            "error: this needs onnxruntime; a 32-bit system can only replay a .tflite file", file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        return 130
