"""What the figures of `bench` rest on."""

import subprocess
import sys

import numpy as np
import psutil
import pytest

from coordinator.errors import RunError
from replay.errors import DataError
from replay.sources import load_dataset
from replay.splits import split
from sparsefleet.bench import benching, sandbox, steps
from sparsefleet.bench.memory import peak_megabytes
from sparsefleet.bench.table import Row
from sparsefleet.bench.work import prepare
from sparsefleet.errors import UsageError
from tests.bench import trials
from tests.support.brokers import wait_for


@pytest.fixture
def work(tmp_path):
    return prepare(load_dataset("synthetic", devices=2), tmp_path, 1, None)


def test_both_sides_get_the_same_windows(work):
    dataset = load_dataset(str(work.shards))
    assert [shard.name for shard in dataset.shards] == work.devices == ["s01", "s02"]
    for number, shard in enumerate(dataset.shards):
        ours = split(shard, dataset.task, "strict", 42)
        with np.load(work.arrays / f"{number}.npz") as theirs:
            assert np.array_equal(ours.train.x, theirs["train_x"])
            assert np.array_equal(ours.test.y, theirs["test_y"])
    for shard in load_dataset(str(work.token_shards)).shards:
        assert len(split(shard, dataset.task, "strict", 42).train) == 1


def test_feature_records_are_refused(tmp_path):
    with pytest.raises(DataError, match="needs windows of a signal"):
        prepare(load_dataset("support-shift"), tmp_path, 1, None)


@pytest.mark.parametrize("isolated", [True, False])
def test_a_trial_leaves_no_process(work, monkeypatch, isolated):
    if isolated and not sandbox.can_isolate():
        pytest.skip("this system allows no namespaces")
    monkeypatch.setattr(sandbox, "can_isolate", lambda: isolated)
    figures = sandbox.run_trial(trials.leave_a_process, work)
    if isolated:
        assert figures == {"interfaces": [1]}

    def are_gone():
        return not any(work.data in (one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"]))

    wait_for(are_gone, "the trial's processes to end", seconds=20)


def test_a_failed_program_is_one_line_with_its_last_words(work):
    with pytest.raises(RunError, match="ended before it said 'up': no such / thing"):
        sandbox.run_trial(trials.fail, work)


def test_memory_counts_a_process_with_its_children():
    script = "import os; os.fork(); held = b'x' * 50_000_000; os.write(1, b'.'); os.read(0, 1)"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as pair:
        pair.stdout.read(2)
        with peak_megabytes([pair.pid]) as peaks:
            pass
    assert 100 < peaks[0] < 140


def test_a_missed_target_is_said():
    assert str(Row("run", " s", 50, 149, 3)) == "| run | 50.0 s | 149 s | 2.98x | 3x: MISSED |"
    assert str(Row("run", " s", 50, 150, 3)).endswith("| 3x: met |")
    assert str(Row("run", " s", 50, None, 3)) == "| run | 50.0 s |  |  |  |"
    assert str(Row("joined", " s", 1.2, below=1)).endswith("| under 1 s: MISSED |")


def test_a_board_times_its_own_side(monkeypatch, capsys):
    monkeypatch.setattr(steps, "find_spec", lambda name: None)
    monkeypatch.setattr(benching, "has_extra", lambda name: False)
    monkeypatch.setattr(benching, "start_up_rows", list)
    monkeypatch.setattr(benching, "_BURSTS_PER_REPEAT", 1)
    benching.bench([], "synthetic", None, 1, 1, None)
    said = capsys.readouterr().out
    assert said.count(" ms |  |  |  |") == 2
    assert "needs the coordinator extra" in said
    with pytest.raises(UsageError, match="needs the coordinator extra"):
        benching.bench(["run"], "synthetic", None, 1, 1, None)


@pytest.mark.parametrize("python", ["/no/such/python", sys.executable])
def test_an_environment_without_flower_is_refused(python):
    with pytest.raises(UsageError, match="pip install"):
        benching.bench(["run"], "synthetic", None, 1, 1, python)
