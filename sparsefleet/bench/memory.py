"""The peak resident memory of a process together with its descendants, from Linux's /proc."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

_SAMPLE_SECONDS = 0.02
_SIZES = ("RssAnon", "RssShmem", "RssFile", "VmHWM")

Status = dict[str, int]


@contextlib.contextmanager
def peak_megabytes(roots: Sequence[int]) -> Iterator[list[float]]:
    """For each of these processes. The list is complete once the block has ended."""
    peaks, done = [0.0] * len(roots), threading.Event()

    def sample() -> None:
        peaks[:] = map(max, peaks, _megabytes(roots))

    def watch() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            sample()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
    sample()


def _megabytes(roots: Sequence[int]) -> list[float]:
    statuses: dict[int, Status] = {}
    children: defaultdict[int, list[int]] = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, KeyError):  # it has ended, or is a thread of the kernel
            fields = dict(
                line.split(":", 1) for line in (path / "status").read_text(errors="replace").splitlines()
            )
            statuses[int(path.name)] = {key: int(fields[key].split()[0]) for key in _SIZES}
            children[int(fields["PPid"])].append(int(path.name))

    def family(pid: int) -> list[Status]:
        own = [statuses[pid]] if pid in statuses else []
        return own + [status for child in children[pid] for status in family(child)]

    return [_kibibytes(family(root)) * 1024 / 1e6 for root in roots]


def _kibibytes(family: list[Status]) -> int:
    """Processes share their libraries, so only the one with the most mapped counts: this errs low.

    The kernel's own record of each process's peak catches what falls between two samples.
    """
    private = sum(status["RssAnon"] + status["RssShmem"] for status in family)
    libraries = max((status["RssFile"] for status in family), default=0)
    return max([private + libraries, *(status["VmHWM"] for status in family)])
