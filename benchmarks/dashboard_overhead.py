"""How much an open dashboard slows a round: python -m benchmarks.dashboard_overhead [DATA [PAIRS]].

One simulation runs throughout, on every core. Its server and a headless Chromium on the same machine are
frozen and thawed in turn, so that both kinds of block meet the same machine.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

from tests.web.browsing import Visit, chromium

BLOCK_SECONDS = 7


def next_round(run: subprocess.Popen) -> float:
    while not (line := run.stdout.readline()).startswith("round"):
        if not line:
            raise SystemExit("the simulation has ended")
    return time.perf_counter()


def seconds_per_round(run: subprocess.Popen) -> float:
    """Commits included."""
    times = [next_round(run)]
    while times[-1] - times[0] < BLOCK_SECONDS:
        times.append(next_round(run))
    return (times[-1] - times[0]) / (len(times) - 1)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


@contextlib.contextmanager
def frozen(processes: list[psutil.Process]):
    with contextlib.ExitStack() as stack:
        for process in filter(psutil.Process.is_running, processes):
            process.suspend()
            stack.callback(process.resume)
        yield


def measure(run: subprocess.Popen, pairs: int) -> None:
    url = next(line for line in run.stdout if line.startswith("dashboard:")).split()[1]
    server = [one for one in psutil.Process(run.pid).children() if "sparsefleet.serving" in one.cmdline()]
    with chromium(shutil.which("chromium")) as browser:
        visit = Visit(browser, url)
        visit.page.locator(".plot").first.wait_for()
        viewer = [one for one in psutil.Process().children(recursive=True) if "chrom" in one.name()]
        seconds_per_round(run)  # takes the lines that have piled up
        closed, opened, open_seconds = [], [], 0.0
        before = cpu_seconds(server), cpu_seconds(viewer)
        for _ in range(pairs):
            with frozen(server + viewer):
                closed.append(seconds_per_round(run))
            started = time.perf_counter()
            opened.append(seconds_per_round(run))
            open_seconds += time.perf_counter() - started
        shares = [
            (cpu_seconds(own) - then) / open_seconds
            for own, then in zip((server, viewer), before, strict=True)
        ]
        print(f"the page shows round {visit.page.locator('.tile b').first.inner_text()}")
    slower = [100 * (one / other - 1) for one, other in zip(opened, closed, strict=True)]
    error = statistics.stdev(slower) / pairs**0.5
    print(f"a round: {statistics.fmean(closed):.3f} s without it, {statistics.fmean(opened):.3f} s with it")
    print(f"slower by {statistics.fmean(slower):.1f}% ± {error:.1f} (standard error of {pairs} pairs)")
    print(f"of one core in {os.cpu_count()}: the server takes {shares[0]:.1%}, the browser {shares[1]:.1%}")


def main(data: str = "synthetic", pairs: str = "6") -> None:
    with tempfile.TemporaryDirectory() as out:
        what = ["--data", data, "--set", "rounds=100000", "--out", out, "--http", "127.0.0.1:0"]
        command = [sys.executable, "-m", "sparsefleet", "simulate", *what]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            try:
                measure(run, int(pairs))
            finally:
                run.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
