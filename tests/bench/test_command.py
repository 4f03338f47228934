"""`bench` as a user runs it. SPARSEFLEET_TEST_FLOWER names the Python of an environment with Flower."""

import contextlib
import os
import signal

import psutil
import pytest

from tests.support.brokers import wait_for

pytestmark = pytest.mark.long


def cells(output, title):
    (line,) = (line for line in output.splitlines() if line.startswith(f"| {title}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def number(cell):
    return float(cell.split()[0].rstrip("%"))


def test_with_no_arguments(sparsefleet, program):
    program("mosquitto")
    output = sparsefleet("bench")
    assert output.count("| a training step") == 6
    assert number(cells(output, "its final accuracy")[0]) > 35
    assert 50 < number(cells(output, "a device's peak memory")[0]) < 150
    assert number(cells(output, "the same with a fleet's bundle")[0]) > 0
    assert "--flower-python" in output


def test_beside_flower(sparsefleet):
    python = os.environ.get("SPARSEFLEET_TEST_FLOWER") or pytest.skip("needs SPARSEFLEET_TEST_FLOWER")
    short = ["--only", "device", "round", "run", "--devices", 2, "--rounds", 8]
    output = sparsefleet.start("bench", "--flower-python", python, *short).finish(seconds=900)
    print(output)
    ours, theirs, *_ = cells(output, "its weights")
    assert ours == theirs
    assert all(number(cell) > 30 for cell in cells(output, "its final accuracy")[:2])
    assert number(cells(output, "a device's peak memory")[1]) > 200  # so the process with torch was counted


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_it_leaves_no_process(sparsefleet, tmp_path, stop):
    (scratch := tmp_path / "tmp").mkdir()
    bench = sparsefleet.start(
        "bench", "--only", "round", "--devices", 2, env=os.environ | {"TMPDIR": str(scratch)}
    )

    def family_with_a_device():
        with contextlib.suppress(psutil.NoSuchProcess):  # one that has just ended
            family = psutil.Process(bench.process.pid).children(recursive=True)
            return any("--state" in one.cmdline() for one in family) and family

    wait_for(lambda: "| what" in bench.output, "the table's head")
    family = wait_for(family_with_a_device, "a device")
    bench.process.send_signal(stop)
    if stop == signal.SIGINT:
        assert bench.finish(130).endswith("stopped\n")
        assert not list(scratch.iterdir())
    _, alive = psutil.wait_procs(family, 10)
    assert not [one for one in alive if one.status() != psutil.STATUS_ZOMBIE]
