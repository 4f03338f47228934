"""Simulated devices that work side by side in one process."""

import queue
import threading
import time

from sparsefleet.device_threads import DeviceThreads


def test_two_devices_work_at_once():
    outcomes, both = queue.SimpleQueue(), threading.Barrier(2)
    lanes = DeviceThreads(outcomes.put)
    for _ in range(2):
        lanes.queue()(lambda: outcomes.put(both.wait(30)))
    assert {outcomes.get(timeout=60), outcomes.get(timeout=60)} == {0, 1}


def test_one_device_does_its_jobs_alone_and_in_order_and_a_fault_is_passed_on():
    failures, events = queue.SimpleQueue(), []
    defer = DeviceThreads(failures.put).queue()

    def job(number):
        events.append(number)
        time.sleep(0.001)
        events.append(number)

    for number in range(20):
        defer(lambda number=number: job(number))
    defer(lambda: 1 / 0)
    assert isinstance(failures.get(timeout=60), ZeroDivisionError)
    assert events == sorted([*range(20)] * 2)
