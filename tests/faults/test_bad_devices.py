"""Boards that send nonsense, and boards that cannot do what they are asked."""

import dataclasses

import numpy as np
import pytest

import sparsefleet
from replay.shard import save_shard
from replay.sources import load_dataset
from replay.task import save_task
from tests.support.field import Field
from tests.support.runs import SMALL, state_of

COMPLAINTS = {
    "nan": "going on without nan: the values are not all finite",
    "short": "going on without short: expected",
    "huge": "going on without huge: a chunk is malformed, or its message is over",
    "garbled": "going on without garbled: garbled message",
    "bomb": "going on without bomb: garbled message",
    "absurd": "device absurd cannot join: garbled message: Expected `int` <= 10000000",
    "future": "ignoring a message from future: it speaks protocol 99",
    "misfit": "device misfit cannot join",
}


def test_each_bad_device_is_named_and_the_round_goes_on_untouched(sparsefleet, mosquitto, tmp_path):
    field = Field(sparsefleet, mosquitto.port, devices=2)
    odd = field.odd_devices("synthetic", *COMPLAINTS)
    field.devices()
    settings = {"recipe": "fedavg", "scaling": "none", "cohort": 0, "rounds": 2, "quorum": 0.25}
    output = field.coordinator(wait_for=7, **settings).finish()
    for complaint in COMPLAINTS.values():
        assert complaint in output
    assert "100 Hz" in odd.output  # the board is told, too
    field.audited_report()
    odd.kill()
    field.coordinator(out="clean", **settings).finish()
    weights, clean = (state_of(tmp_path / run).models[0].weights for run in ("run", "clean"))
    np.testing.assert_allclose(weights, clean, atol=1e-5)


def test_board_refuses_a_model_past_its_memory_and_serves_the_next_run(sparsefleet, mosquitto):
    field = Field(sparsefleet, mosquitto.port, devices=1)
    field.device("s01", "--memory", 100)
    (field.folder / "net.py").write_text(
        "from torch import nn\n"
        "def build(width):  # few weights, but 400 MB of activations\n"
        "    head = nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, 6)\n"
        "    return nn.Sequential(nn.Conv1d(3, width, 1), nn.Tanh(), *head)\n"
    )
    many_weights = field.coordinator(out="a", model="mlp", width=10_000).finish(1)
    assert "s01: the model needs more memory than this device allows" in many_weights
    assert "The ledger reconciles." in sparsefleet("audit", "a")
    assert (
        "memory" in field.coordinator(out="b", model="net.py:build", width=50_000).finish(1).splitlines()[-1]
    )
    field.coordinator(rounds=1).finish()


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    """Six synthetic devices, of which the last has two axes stuck at full scale."""
    folder, dataset = tmp_path_factory.mktemp("stuck"), load_dataset("synthetic", devices=6)
    *sound, last = dataset.shards
    for shard in [
        *sound,
        dataclasses.replace(last, samples=np.where([1, 1, 0], np.float32(32_767), last.samples)),
    ]:
        save_shard(shard, folder / f"{shard.name}.shard")
    save_task(dataset.task, folder / "task.toml")
    return folder


def test_default_recipe_flags_a_stuck_sensor_and_protects_the_others(stuck, tmp_path):
    def sound_accuracy(report):
        return np.mean([one.accuracy for name, one in report.devices.items() if name != "s06"])

    settings = SMALL | {
        "cohort": 0,
        "epochs": 3,
        "learning_rate": 0.005,
        "sparsity": 0,
        "fine_tuning": "plain",
    }
    bounded = sparsefleet.simulate(stuck, tmp_path / "bounded", settings=settings, link="memory")
    assert list(bounded.flagged_devices) == ["s06"]
    unbounded = sparsefleet.simulate(
        stuck, tmp_path / "not", settings=settings | {"update_bound": 0}, link="memory"
    )
    assert sound_accuracy(bounded) > sound_accuracy(unbounded) + 10
    assert sparsefleet.audit(tmp_path / "bounded").problems == []


def test_board_stuck_at_a_plausible_value_is_flagged_and_never_drawn(tmp_path):
    dataset = load_dataset("synthetic", devices=3)
    dataset.shards[-1].samples[:] = 20
    report = sparsefleet.simulate(
        dataset, tmp_path, settings={"rounds": 2, "fine_tune_epochs": 0}, link="memory"
    )
    assert "never change" in report.flagged_devices["s03"]
    assert [one.notes["clusters"][0]["devices"] for one in report.rounds] == [["s01", "s02"]] * 2
