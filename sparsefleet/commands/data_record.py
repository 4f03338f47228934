"""`sparsefleet data record` and `data label`: save a live stream, and switch its label."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import select
import signal
import string
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replay.recorder import Recorder

_KEYS = "123456789" + string.ascii_lowercase
_POLL_SECONDS = 0.2


def add_to(actions: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    about = "save the sensor lines on standard input, under a label that you switch"
    record = actions.add_parser("record", help=about, description=about)
    add = record.add_argument
    add("--task", metavar="NAME|FILE", help="default: DIR/task.toml")
    add("--out", metavar="DIR", type=Path, required=True, help="a new folder, or one to add to")
    add("--label", default="", help="the label to start with (default: none)")
    add("--person", metavar="NAME", help="who wears the sensor (default: as the first time, or DIR's name)")
    add(
        "--max-size",
        metavar="SIZE",
        type=_size,
        default="256M",
        help="of the samples on disk (default: 256M)",
    )
    add("--no-keys", action="store_true", help="leave the terminal's keyboard alone")
    record.set_defaults(run=run_record)

    about = "switch the label of a running `data record`"
    label = actions.add_parser("label", help=about, description=about)
    label.add_argument("folder", metavar="DIR", type=Path, help="the recording's --out")
    label.add_argument("label", metavar="LABEL", nargs="?", default="", help="leave it out for no label")
    label.set_defaults(run=run_label)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMG]?)I?B?", text.strip().upper())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500K, 64M or 2G")
    return int(float(match[1]) * 1024 ** ("", "K", "M", "G").index(match[2]))


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # a lost terminal must not cost samples
        print(text, flush=True)


def run_label(args: argparse.Namespace) -> None:
    from replay.label_switch import switch_label

    print(f"Label: {switch_label(args.folder.expanduser(), args.label) or '(none)'}")


def run_record(args: argparse.Namespace) -> None:
    from replay.errors import DataError
    from replay.recorder import Recorder
    from replay.task import load_task

    folder, task = args.out.expanduser(), load_task(args.task) if args.task else None
    recorder = Recorder(folder, task, person=args.person, label=args.label, max_bytes=args.max_size, say=_say)
    try:
        with contextlib.closing(recorder), contextlib.nullcontext() if args.no_keys else _keyboard() as keys:
            _record(recorder, folder, keys)
    finally:
        counts = ", ".join(f"{label or '(no label)'} {count:,}" for label, count in recorder.saved.items())
        _say(f"Saved {recorder.saved.total():,} samples to {folder}" + (f": {counts}" if counts else ""))
        for reason, count in recorder.parser.bad_lines.items():
            _say(f"Skipped {count:,} lines: {reason}")
    if recorder.parser.bad_lines and not recorder.saved:
        raise DataError(f"no line was a sample of {', '.join(recorder.task.channels[:12])}")


def _record(recorder: Recorder, folder: Path, keys: int | None) -> None:
    from replay.label_switch import write_label

    label_of_key = {"0": "", " ": "", **dict(zip(_KEYS, recorder.task.labels, strict=False))}
    samples = sys.stdin.fileno()
    with _stop_requests() as stops:
        _say(f"Recording to {folder}. Label: {recorder.label or '(none)'}. Ctrl-C stops.")
        _say(f"Switch with: sparsefleet data label {folder} LABEL")
        if keys is not None:
            _say(
                "or a key: "
                + ", ".join(f"{k} {label or '(none)'}" for k, label in label_of_key.items() if k != " ")
            )
        while not stops:
            ready, _, _ = select.select([samples] if keys is None else [samples, keys], [], [], _POLL_SECONDS)
            if keys is not None and keys in ready:
                # An arrow key arrives as several bytes, which must not be taken for keys of their own.
                pressed = os.read(keys, 64).decode(errors="replace")
                if pressed and "\x1b" not in pressed and pressed[-1] in label_of_key:
                    write_label(folder, label_of_key[pressed[-1]])
                keys = keys if pressed else None
            data = os.read(samples, 2**16) if samples in ready else b""
            recorder.feed(data, time.monotonic())
            if samples in ready and not data:
                recorder.end_input(time.monotonic())
                return


@contextlib.contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Signals are noted, not raised, so that none lands in the middle of a write."""
    received: list[int] = []
    stops = [signal.SIGINT, signal.SIGTERM]
    stops += [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    before = {stop: signal.signal(stop, lambda number, _: received.append(number)) for stop in stops}
    try:
        yield received
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


@contextlib.contextmanager
def _keyboard() -> Iterator[int | None]:
    """The terminal, giving single keys, if there is one and we are its foreground job."""
    import termios
    import tty

    with contextlib.ExitStack() as stack:
        try:
            terminal: int | None = stack.enter_context(Path("/dev/tty").open("rb", buffering=0)).fileno()
        except OSError:
            terminal = None
        if terminal is None or sys.stdin.isatty() or os.tcgetpgrp(terminal) != os.getpgrp():
            yield None
            return
        settings = termios.tcgetattr(terminal)
        tty.setcbreak(terminal)
        try:
            yield terminal
        finally:
            with contextlib.suppress(termios.error):  # the ssh session may be gone
                termios.tcsetattr(terminal, termios.TCSANOW, settings)
