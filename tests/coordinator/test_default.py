"""The default recipe, and the parts that only it uses so far."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsefleet
from coordinator.momentum import with_momentum
from coordinator.strategies.base import State
from coordinator.strategies.turns import in_turn
from learn.mask import Mask
from replay.dataset import Dataset
from replay.shard import Segment, Shard
from replay.splits import split
from replay.task import Task
from tests.coordinator.test_tally import model_of
from tests.support.runs import entries_of, small_run, state_of


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_turns_draw_everyone_about_equally(devices, size, seed):
    fleet, size = [f"d{number}" for number in range(devices)], min(size, devices)
    cohorts = [in_turn(seed, fleet, size, number) for number in range(1, devices + 1)]
    assert all(len(set(cohort)) == size for cohort in cohorts)
    first_pass = [device for cohort in cohorts[: devices // size] for device in cohort]
    assert len(set(first_pass)) == len(first_pass)
    drawn = Counter(device for cohort in cohorts for device in cohort)
    assert min(drawn[device] for device in fleet) >= size / 2


def test_momentum_adds_a_share_of_the_previous_move_where_the_mask_allows():
    start = model_of([True, True], [1, 1])
    first = with_momentum(State([start]), State([start.with_weights(np.float32([3, 5]))]), 0.5)
    assert first.models[0].weights.tolist() == [3, 5]
    idle = with_momentum(first, State(first.models), 0.5)
    assert idle.models[0].weights.tolist() == [3, 5]
    pruned = start.with_mask(Mask(np.array([True, False]))).with_weights(np.float32([4, 0]))
    second = with_momentum(idle, State([pruned]), 0.5)
    assert second.models[0].weights.tolist() == [5, 0]
    assert second.models[0].pace.tolist() == [2]


def tones(channels, window, classes, devices, each=10):
    """Synthetic: a pitch and a level for each class, in units far from 1. The last device lacks one."""
    names = [tuple(f"{kind}{n}" for n in range(count)) for kind, count in (("c", channels), ("k", classes))]
    task = Task("tones", names[0], ("raw",) * channels, 50.0 * (window > 1), window, window, names[1])
    random, length, shards = np.random.default_rng(0), each * window, []
    levels = random.normal(size=(classes, channels)) + 3 * np.arange(classes)[:, None]
    for device in range(devices):
        own = range(classes - (device == devices - 1 and classes > 2))
        waves = [levels[k] + np.sin(np.arange(length)[:, None] * (k + 1) / 5) * (window > 1) for k in own]
        samples = 4000 + 300 * (np.concatenate(waves) + random.normal(0, 0.1, (len(own) * length, channels)))
        segments = tuple(Segment(f"p{device}", task.labels[k], length) for k in own)
        shards.append(Shard(f"p{device}", task, samples.astype(np.float32), segments, synthetic=True))
    return Dataset(task, shards)


@pytest.mark.parametrize(
    ("channels", "window", "classes", "devices"),
    [
        pytest.param(1, 9, 2, 2, marks=pytest.mark.long),
        (20, 1, 3, 2),
        pytest.param(3, 5, 4, 3, marks=pytest.mark.long),
        pytest.param(24, 500, 15, 3, marks=pytest.mark.long),
        pytest.param(2, 37, 3, 60, marks=pytest.mark.long),
    ],
)
def test_default_works_untouched_on_any_task(tmp_path, channels, window, classes, devices):
    report = sparsefleet.simulate(tones(channels, window, classes, devices), tmp_path, link="memory")
    assert report.accuracy.mean > 95
    assert report.sparsity >= 0.7
    assert not report.flagged_devices
    assert not sparsefleet.audit(tmp_path).problems


def test_classes_closer_in_pace_than_the_augmentation_are_still_told_apart(tmp_path):
    task = Task("motor", ("a", "b"), ("g", "g"), 50.0, 64, 64, ("slow", "fast"))
    random, time = np.random.default_rng(0), np.arange(64 * 40)[:, None]
    waves = np.concatenate([np.sin(time * pace + np.arange(2)) for pace in (0.5, 0.53)])
    segments = tuple(Segment("p", label, len(time)) for label in task.labels)
    shards = [
        Shard(name, task, np.float32(random.normal(waves, 0.1)), segments, synthetic=True) for name in "ab"
    ]
    report = sparsefleet.simulate(Dataset(task, shards), tmp_path, link="memory", settings={"rounds": 10})
    assert report.accuracy.mean > 95


def test_held_out_subject_tunes_on_its_few_windows_and_never_trains(tmp_path):
    report = small_run(tmp_path, "default", devices=2, hold_out=1, settings={"shots": 2, "width": 16})
    (stranger,) = (device for device, own in report.devices.items() if not own.train_records)
    tasks = {entry.task: entry for entry in entries_of(tmp_path) if entry.device == stranger}
    assert "Train" not in tasks
    assert tasks["FineTune"].gradient_evaluations % 12 == 0 < tasks["FineTune"].gradient_evaluations
    assert report.accuracy_held_out.mean > report.accuracy_held_out_before_fine_tuning.mean
    assert report.bytes.items["gradient_probes"] == 0


def test_a_few_windows_share_no_sample_with_the_test_windows():
    task = Task("t", ("a",), ("g",), 50.0, 4, 2, ("k",))
    segments = (Segment("p", "k", 40), Segment("p", "k", 40, repeat=True))
    shard = Shard("p", task, np.tile(np.arange(40, dtype=np.float32), 2)[:, None], segments, held_out=True)
    windows = split(shard, task, "paper", 0, shots=3)
    assert (len(windows.train), windows.tuning.x.max(), windows.test.x.min()) == (0, 7, 8)


@pytest.mark.parametrize("rounds", [1, 3])
def test_a_very_short_run_leaves_every_layer_some_weights(tmp_path, rounds):
    settings = {"rounds": rounds, "sparsity": 0.9, "width": 32, "fine_tune_epochs": 0}
    report = small_run(tmp_path, "default", devices=2, settings=settings)
    (model,) = state_of(tmp_path).models
    assert report.sparsity >= 0.9
    assert min(model.mask.keep[span].mean() for _, span in model.graph.layout.kernels()) >= 0.025
    assert (report.rounds[0].notes["phase"] == "warm-up") == (rounds > 1)


def test_each_of_its_parts_acts_on_the_run(tmp_path):
    def run(**changes):
        settings = {"rounds": 3, "cohort": 1, "fine_tune_epochs": 0} | changes
        return small_run(tmp_path / "".join(changes), "default", devices=3, settings=settings)

    changes = {"server_momentum": 0, "final_rate": 1, "augment": 0, "balance": 0}
    others = [run(**{key: value}).model_sha256 for key, value in changes.items()]
    report = run(seed=42)
    assert report.model_sha256 not in others
    assert [one.notes["clusters"][0]["devices"] for one in report.rounds] == [
        in_turn(42, sorted(report.devices), 1, number) for number in (1, 2, 3)
    ]


@pytest.mark.long
def test_boards_with_days_of_recordings_need_no_other_settings(tmp_path, caplog):
    dataset = tones(3, 32, 3, 2, each=12_000)
    settings = {"rounds": 2, "fine_tune_epochs": 1}
    assert sparsefleet.simulate(dataset, tmp_path, settings=settings, link="memory").accuracy.mean > 95
    assert "update_bound" not in caplog.text
