"""Simulated devices that work side by side in one process."""

import queue
import threading
import time

import pytest

from sparsefleet.device_threads import DeviceThreads, shared_tokens


@pytest.fixture(scope="module")
def tokens():
    with shared_tokens(2) as pipe:
        yield pipe


def test_two_devices_work_at_once(tokens):
    outcomes, both = queue.SimpleQueue(), threading.Barrier(2)
    threads = DeviceThreads(tokens, outcomes.put)
    for _ in range(2):
        threads.queue()(lambda: outcomes.put(both.wait(30)))
    assert {outcomes.get(timeout=60), outcomes.get(timeout=60)} == {0, 1}


def test_workers_together_never_work_beyond_their_tokens(tokens):
    seen, working = queue.SimpleQueue(), set()

    def job():
        working.add(threading.get_ident())
        time.sleep(0.002)
        count = len(working)
        working.remove(threading.get_ident())
        seen.put(count)

    for worker in [DeviceThreads(tokens, seen.put) for _ in range(3)] * 8:
        worker.queue()(job)
    assert max(seen.get(timeout=60) for _ in range(24)) <= 2


def test_one_device_does_its_jobs_alone_and_in_order_and_a_fault_is_passed_on(tokens):
    failures, events = queue.SimpleQueue(), []
    defer = DeviceThreads(tokens, failures.put).queue()

    def job(number):
        events.append(number)
        time.sleep(0.001)
        events.append(number)

    for number in range(20):
        defer(lambda number=number: job(number))
    defer(lambda: 1 / 0)
    assert isinstance(failures.get(timeout=60), ZeroDivisionError)
    assert events == sorted([*range(20)] * 2)
