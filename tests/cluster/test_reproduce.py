"""`reproduce --ray`, with files that only the driver has."""

import sys
from pathlib import Path

import pytest

from coordinator.audit import audit
from tests.cluster.nodes import HEAD
from tests.cluster.test_simulate import leftovers, personal_models
from tests.support.brokers import wait_for
from tests.support.commands import sets
from tests.support.runs import SMALL, report_of
from tests.system.test_user_files import write

pytestmark = pytest.mark.long

FILES = {
    "sizes.py": "HIDDEN = 12\n",
    "net.py": """
from torch import nn
from sizes import HIDDEN
def build(channels, window, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * window, HIDDEN), nn.Linear(HIDDEN, classes))
""",
    "noting.py": """
import os, pathlib, time
from coordinator.strategies.fedavg import FedAvg
class Noting(FedAvg):
    async def round(self, state, number):
        if number == 5 and "NODE" in os.environ:  # each run waits midway for a `go` of its own
            own = pathlib.Path(os.environ["TMPDIR"])
            (own / "waiting").touch()
            while not (own / "go").exists() and not (own / "go-on").exists():
                time.sleep(0.05)
            (own / "go").unlink(missing_ok=True)
        state = await super().round(state, number)
        state.notes["environment"] = {name: os.environ.get(name) for name in ("NODE", "OPENBLAS_NUM_THREADS")}
        return state
""",
    "base.toml": 'extends = "fedavg"\nstrategy = "noting.py:Noting"\n',
    "mine.toml": 'extends = "base.toml"\ninit = "first"\n',
    "guided.toml": 'extends = "calibration-centroid"\ncalibration_data = "shards"\nwidth = 8\n',
    "broken.toml": 'model = "net.py:missing"\n',
}
QUICK = sets(**{key: value for key, value in SMALL.items() if key != "width"})
SWEEP = ["reproduce", "--data", "shards", "--recipes", "guided.toml", "mine.toml", "--seeds", 1, 2, 3, *QUICK]
RUN = "ray::carry_out"


def test_a_sweep_that_loses_a_worker_and_a_node_equals_a_local_one(cluster, on_head, sparsefleet, tmp_path):
    write(tmp_path, FILES)
    sparsefleet("data", "split", "synthetic", "--devices", 4, "--out", "shards")
    first = ["--recipe", "fedavg", "--set", "model=net.py:build", "--link", "memory", "--out", "first"]
    sparsefleet("simulate", "--data", "shards", *QUICK, *first)
    sparsefleet(*SWEEP, "--out", "local", "--jobs", 1)

    node = cluster.add_node()
    cluster.head.shell(f"test -e {tmp_path}/net.py")
    node.shell(f"test ! -e {tmp_path}/net.py")
    running = on_head(*SWEEP, "--recipes", "broken.toml", "--out", "ray", "--ray", HEAD)
    waiting = Path(node.temporary, "waiting")
    for step in (lambda: node.wait_for_process(RUN).kill(), waiting.with_name("go").touch, node.end):
        wait_for(waiting.exists, "a run on the second node", 180)
        waiting.unlink()
        step()
    Path(cluster.head.temporary, "go-on").touch()
    output = running.finish(1, seconds=400)
    assert f"broken seed=3: failed: cannot load {tmp_path}/net.py:missing" in output

    notes = [report_of(run)["rounds"][-1]["notes"] for run in (tmp_path / "ray").glob("*mine*")]
    assert {"NODE": node.ip, "OPENBLAS_NUM_THREADS": "1"} in [one["environment"] for one in notes]

    folders = [folder for folder in (tmp_path / "local").iterdir() if folder.is_dir()]
    assert len(folders) == 6
    for local in folders:
        remote = tmp_path / "ray" / local.name
        there, here = report_of(remote), report_of(local)
        for key in ("model_sha256", "accuracy", "bytes", "recipe", "recipe_name", "data"):
            assert there[key] == here[key]
        assert personal_models(remote) == personal_models(local)
        assert audit(remote).problems == []

    before = {path: path.read_bytes() for path in (tmp_path / "ray").glob("*/report.json")}
    on_head(*SWEEP, "--out", "ray", "--ray", HEAD).finish()
    assert {path: path.read_bytes() for path in before} == before
    assert "resuming" in sparsefleet(
        "simulate", "--data", "shards", "--resume", "--out", remote, *sets(rounds=11)
    )


def test_the_working_folder_hides_nothing_and_a_worker_keeps_its_packages(cluster, sparsefleet, tmp_path):
    files = {"export.py": "", "nets/__init__.py": ""}
    for name in ("one", "two"):
        files[f"nets/{name}.py"] = FILES["sizes.py"]
        files[f"{name}.py"] = FILES["net.py"].replace("from sizes", f"from nets.{name}")
        files[f"{name}.toml"] = f'extends = "fedavg"\nmodel = "{name}.py:build"\n'
    write(tmp_path, files)
    program = [*cluster.head.inside(tmp_path), Path(sys.executable).with_name("sparsefleet")]
    sweep = ["reproduce", "--data", "synthetic", "--devices", 2, "--recipes", "one.toml", "two.toml"]
    sparsefleet(*sweep, "--seeds", 1, *sets(rounds=1, epochs=1), "--ray", HEAD, program=program)


def test_a_killed_sweep_leaves_nothing(cluster, sparsefleet, tmp_path):
    call = f"sweep('out', data=['synthetic'], settings={{'rounds': 5000}}, link='mqtt', ray='{HEAD}')"
    program = [*cluster.head.inside(tmp_path), sys.executable, "-c"]
    sparsefleet.start(f"from sparsefleet import sweep; {call}", program=program)
    cluster.head.wait_for_process("sparsefleet.worker")
    cluster.head.wait_for_process("import sweep").kill()
    wait_for(lambda: not leftovers(cluster.head), "the cluster to be clear")
