"""Trials that a test runs in the sandbox."""

import socket
import sys

from sparsefleet.bench.programs import Program


def leave_a_process(work, folder):
    script = "import time; print('up', flush=True); time.sleep(60)"
    Program(sys.executable, "-c", script, work.data, folder=folder, settings={}).seconds_until("up")
    return {"interfaces": [len(socket.if_nameindex())]}


def fail(work, folder):
    Program(sys.executable, "-c", "exit('no such\\nthing')", folder=folder, settings={}).seconds_until("up")
