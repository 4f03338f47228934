"""Runs jobs in child processes, each of which loads torch and a data set once.

A child reads one job a line as JSON, and answers each with one line.
"""

import contextlib
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import msgspec

from coordinator.errors import RunError
from coordinator.report import Report
from replay import sources
from sparsefleet import children
from sparsefleet.cluster.driver import ray_driver
from sparsefleet.reproduce.jobs import Job, run_job


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(
    jobs: Sequence[Job], at_once: int | None, ray: str | None = None
) -> Iterator[tuple[int, Report | str]]:
    """Each job's position with what `run_job` gave, as they finish.

    A `ray` cluster gets the new jobs. One that has a folder is read back or continued where that lies.
    """
    new = {position: job for position, job in enumerate(jobs) if ray and not job.folder.exists()}
    if new:
        with ray_driver("sparsefleet.cluster.dispatch", (ray, Path.cwd(), new, at_once)) as hear:
            yield from (hear() for _ in new)
    if rest := {position: job for position, job in enumerate(jobs) if position not in new}:
        yield from _run_here(rest, min(at_once or cores(), cores()) if ray else at_once or cores())


def _run_here(jobs: Mapping[int, Job], at_once: int) -> Iterator[tuple[int, Report | str]]:
    idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def run(job: Job) -> Report | str:
        child = idle.get()
        assert child.stdin and child.stdout
        try:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(msgspec.json.encode(job) + b"\n")
                child.stdin.flush()
            if not (line := child.stdout.readline()):
                raise RunError(
                    f"the process that ran {job.title} ended with status {child.wait()}; "
                    "the same command continues the sweep, and fewer --jobs need less memory"
                )
        finally:
            idle.put(child)
        outcome: Report | str = msgspec.json.decode(line, type=Report | str)
        return outcome

    at_once = min(at_once, len(jobs))
    with contextlib.ExitStack() as stack:
        threads = ThreadPoolExecutor(at_once)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        for _ in range(at_once):
            idle.put(stack.enter_context(children.child(__name__, str(Path.cwd()))))
        positions = {threads.submit(run, job): position for position, job in jobs.items()}
        for future in as_completed(positions):
            yield positions[future], future.result()


def _main() -> None:
    os.chdir(sys.argv[1])  # the jobs' paths are the user's
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the user's model or strategy may print
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read_until_the_parent_is_gone() -> None:
        # Not sys.stdin itself, whose lock would keep a child that crashes from exiting cleanly.
        for line in os.fdopen(os.dup(sys.stdin.fileno()), "rb"):
            lines.put(line)
        os._exit(0)

    threading.Thread(target=read_until_the_parent_is_gone, daemon=True).start()
    sources.keep_published_sets_in_memory()
    while True:
        answers.write(msgspec.json.encode(run_job(msgspec.json.decode(lines.get(), type=Job))) + b"\n")
        answers.flush()


if __name__ == "__main__":
    _main()
