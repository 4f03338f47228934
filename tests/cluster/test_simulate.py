"""`simulate --ray` on a head and a second node that sees neither its files nor its loopback."""

import os
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

from coordinator.audit import audit
from edge_client.state import StateFolder
from tests.cluster.nodes import HEAD
from tests.conftest import ROOT
from tests.support.brokers import wait_for
from tests.support.commands import sets
from tests.support.runs import SMALL, report_of, small_run

pytestmark = pytest.mark.long

SIMULATE = ["simulate", "--data", "synthetic", "--devices", 5, "--ray", HEAD]
WORKER = "ray::Host"
LONGER = SMALL | {"rounds": 30}
CASES = {
    "default": ("default", LONGER),
    "scaffold": ("scaffold", LONGER),
    "covfedavg": ("covfedavg", LONGER),
    "secure": ("default", LONGER | {"secure_aggregation": True, "cohort": 4}),
}


def assert_as_on_one_machine(folder, recipe, settings):
    local = folder.with_name(f"{folder.name}-local")
    small_run(local, recipe, settings=settings)
    there, here = report_of(folder), report_of(local)
    for key in ("model_sha256", "accuracy", "devices"):
        assert there[key] == here[key]
    assert there["bytes"]["formula"] == here["bytes"]["formula"]
    assert personal_models(folder) == personal_models(local) != {}
    assert audit(folder).problems == []


def personal_models(folder):
    run = report_of(folder)["run"]
    states = (folder / "devices").iterdir()
    return {state.name: StateFolder(state).trained_in(run).model.sha256 for state in states}


def leftovers(*nodes):
    titles = (WORKER, "ray::carry_out", "-m sparsefleet", "-m coordinator")
    workers = [one for node in nodes for title in titles for one in node.processes(title)]
    return workers + [path for node in nodes for path in Path(node.temporary).glob("sparsefleet-*")]


def test_a_killed_worker_changes_no_result(cluster, on_head, tmp_path):
    node = cluster.add_node()
    for name, (recipe, settings) in CASES.items():
        running = on_head(*SIMULATE, "--recipe", recipe, *sets(**settings), "--out", name)
        running.wait_for_output("2 device workers on 10.77.0.1, 10.77.0.2")
        worker = node.wait_for_process(WORKER)
        running.wait_for_output(" 8/30")
        worker.kill()
        output = running.finish()
        assert "lost a device worker on Ray node 10.77.0.2" in output
        assert "Traceback" not in output
        assert_as_on_one_machine(tmp_path / name, recipe, settings)
    on_head("export", "default/devices/s01", "--out", "exported").finish()
    on_head("report", "default").finish()


@pytest.mark.parametrize("case", ["scaffold", "secure"])
def test_a_lost_node_changes_no_result(cluster, on_head, tmp_path, case):
    node, (recipe, settings) = cluster.add_node(), CASES[case]
    running = on_head(*SIMULATE, "--recipe", recipe, *sets(**settings), "--out", "run")
    running.wait_for_output(" 8/30")
    if case == "scaffold":  # as in a power cut, nobody is told
        cluster.head.shell("ip link set to2 down")
    node.end()
    output = running.finish(seconds=400)
    assert "lost a device worker on Ray node 10.77.0.2" in output
    assert "1 device workers on 10.77.0.1" in output
    assert_as_on_one_machine(tmp_path / "run", recipe, settings)


def test_a_stopped_driver_leaves_nothing_and_resumes(cluster, on_head, tmp_path):
    node, settings = cluster.add_node(), SMALL | {"rounds": 60}
    command = [*SIMULATE, "--recipe", "scaffold", *sets(**settings), "--out", "run", "--resume"]
    for stop, after in ((signal.SIGINT, " 5/60"), (signal.SIGKILL, "25/60")):
        running = on_head(*command)
        running.wait_for_output(after)
        driver = cluster.head.wait_for_process("-m sparsefleet simulate")
        os.kill(driver.pid, stop)
        running.process.wait(60)
        assert "Traceback" not in running.output
        wait_for(lambda: not leftovers(cluster.head, node), "the cluster to be clear")
    assert "resuming after round" in on_head(*command).finish()
    assert_as_on_one_machine(tmp_path / "run", "scaffold", settings)


def test_a_run_is_private_and_a_full_cluster_is_refused(cluster, on_head):
    running = on_head(*SIMULATE, *sets(rounds=5000, width=8), "--out", "run", "--ray", "auto")
    running.wait_for_output("2/5000")
    broker = cluster.head.wait_for_process("coordinator.broker")
    sockets = [line.split() for line in Path(f"/proc/{broker.pid}/net/tcp").read_text().splitlines()[1:]]
    own = {str(link.readlink()) for link in Path(f"/proc/{broker.pid}/fd").iterdir()}
    assert {row[1].partition(":")[0] for row in sockets if f"socket:[{row[9]}]" in own} == {"0100007F"}
    assert "has no free CPU, of 1 in all" in refusal(on_head, "--ray", HEAD)
    cluster.head.wait_for_process("gcs_server").kill()
    assert running.finish(1, seconds=400).splitlines()[-1].startswith("error: ")


def refusal(on_head, *options):
    *progress, last = on_head(*SIMULATE, "--out", "refused", *options).finish(1).splitlines()
    assert progress in ([], ["synthetic accelerometer streams"])
    return last


def test_unfit_nodes_and_addresses_get_one_line(cluster, on_head):
    assert "Connection refused" in refusal(on_head, "--ray", "10.77.0.1:1")
    node = cluster.add_node(before=f"mount --bind /dev/null {ROOT}/learn/mask.py")
    assert "Ray node 10.77.0.2 has sparsefleet 0.1.0 (code " in refusal(on_head)
    node.shell(f"mount -t tmpfs none {ROOT}/sparsefleet")
    for editable_install in Path(sysconfig.get_path("purelib")).glob("*sparsefleet*.pth"):
        node.shell(f"mount --bind /dev/null {editable_install}")
    assert "Ray node 10.77.0.2 lacks sparsefleet" in refusal(on_head)


def test_a_driver_that_is_no_node_is_told_how_to_become_one(cluster, sparsefleet):
    program = [*cluster.add_machine().inside(), sys.executable, "-m", "sparsefleet"]
    output = sparsefleet(*SIMULATE, "--out", "/dev/shm/run", program=program, status=1)
    assert len(output.splitlines()) == 2
    assert "ray start --address" in output
