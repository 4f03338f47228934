"""Simulated devices that work side by side in one process."""

import queue
import threading
import time

from edge_client.lanes import Lanes


def test_two_devices_work_at_once():
    outcomes, both = queue.SimpleQueue(), threading.Barrier(2)
    lanes = Lanes(outcomes.put)
    for _ in range(2):
        lanes.lane()(lambda: outcomes.put(both.wait(30)))
    assert {outcomes.get(timeout=60), outcomes.get(timeout=60)} == {0, 1}


def test_one_device_does_its_jobs_alone_and_in_order_and_a_fault_is_passed_on():
    failures, events = queue.SimpleQueue(), []
    defer = Lanes(failures.put).lane()

    def job(number):
        events.append(number)
        time.sleep(0.001)
        events.append(number)

    for number in range(20):
        defer(lambda number=number: job(number))
    defer(lambda: 1 / 0)
    assert isinstance(failures.get(timeout=60), ZeroDivisionError)
    assert events == sorted([*range(20)] * 2)
