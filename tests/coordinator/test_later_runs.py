"""Starting from, extending and evaluating a finished run."""

import shutil

import msgspec
import numpy as np
import pytest

import sparsefleet
from coordinator.store import Store
from edge_client.library import Library
from edge_client.state import StateFolder
from export.errors import ModelError
from export.template import dense_kernel_size
from learn.onnx_engine import OnnxEngine
from replay.builtin_tasks import SYNTHETIC, WISDM
from replay.errors import DataError
from replay.shard import save_shard
from replay.sources import load_dataset
from replay.task import save_task
from sparsefleet.cli import main
from sparsefleet.errors import USER_ERRORS, UsageError
from sparsefleet.recipes import load_recipe, shipped
from sparsefleet.starting_model import earlier_run, new_model, starting_model
from sparsefleet.summary import evaluation_table
from tests.faults.test_awkward_moments import interrupt
from tests.support.runs import entries_of, small_run, state_of

TRAINED = {"learning_rate": 0.01, "epochs": 2}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("later") / "first"
    return folder, small_run(folder, "default", hold_out=1, settings=TRAINED)


def test_init_takes_over_network_weights_and_scaler(first, tmp_path):
    settings = {"init": str(first[0]), "rounds": 1, "fine_tune_epochs": 0, "learning_rate": 0}
    report = sparsefleet.simulate(
        "synthetic", tmp_path, recipe="fedavg", devices=3, link="memory", settings=settings
    )
    (model,), (_, earlier) = state_of(tmp_path).models, earlier_run(str(first[0]))
    np.testing.assert_allclose(model.weights, earlier.weights, atol=1e-9)
    assert (model.scaler, report.recipe.width, model.mask.active) == (earlier.scaler, 8, model.mask.size)


def test_new_head_keeps_the_rows_of_shared_labels_by_name(first):
    recipe = msgspec.structs.replace(first[1].recipe, init=str(first[0]))
    task = msgspec.structs.replace(SYNTHETIC, labels=("cycling", "sitting", "walking"))
    models = starting_model(recipe, task), new_model(recipe, task), earlier_run(recipe.init)[1]
    ours, fresh, earlier = (
        [model.weights[span].reshape(tensor.shape) for tensor, span in model.graph.layout.spans()]
        for model in models
    )
    assert all(map(np.array_equal, ours[:-2], earlier[:-2]))
    for part in (-2, -1):
        assert np.array_equal(ours[part], [fresh[part][0], earlier[part][4], earlier[part][0]])
    with pytest.raises(UsageError, match="the same window"):
        starting_model(recipe, WISDM)


def test_init_keeps_the_narrow_network_of_a_run_that_removed_channels(tmp_path):
    quick = {"rounds": 2, "sparsity": 0.7, "fine_tune_epochs": 0}
    report = small_run(tmp_path / "a", "ca-afp-channels", devices=2, settings=quick)
    recipe = msgspec.structs.replace(report.recipe, init=str(tmp_path / "a"))
    earlier = earlier_run(recipe.init)[1]
    windows = np.random.default_rng(0).standard_normal((4, SYNTHETIC.window, 3), np.float32)
    logits = OnnxEngine(earlier.graph).logits(earlier.weights, windows)

    task = msgspec.structs.replace(SYNTHETIC, labels=("cycling", "sitting", "walking"))
    model = starting_model(recipe, task)
    ours = OnnxEngine(model.graph).logits(model.weights, windows)
    np.testing.assert_allclose(ours[:, 1:], logits[:, [4, 0]], atol=1e-6)
    assert model.kernel_size < earlier.kernel_size
    assert dense_kernel_size(model.graph) == new_model(recipe, task).kernel_size
    for other in ({"width": 16}, {"model": "mlp"}):
        with pytest.raises(ModelError, match="another network"):
            starting_model(msgspec.structs.replace(recipe, **other), task)

    frozen = quick | {"init": recipe.init, "learning_rate": 0, "codec": "float32"}
    assert small_run(tmp_path / "b", "default", devices=2, settings=frozen).sparsity == report.sparsity
    (later,) = state_of(tmp_path / "b").models
    assert later.graph.program == earlier.graph.program
    np.testing.assert_allclose(later.weights, earlier.weights, atol=1e-9)


def test_more_rounds_extend_a_finished_run_and_keep_its_masks_and_models(first, tmp_path):
    folder, before = shutil.copytree(first[0], tmp_path / "run"), first[1]
    options = {"devices": 5, "hold_out": 1, "link": "memory", "resume": True}
    after = sparsefleet.simulate("synthetic", folder, settings={"rounds": 14}, **options)
    assert after.rounds_completed == 14
    assert after.rounds[:10] == before.rounds
    assert [one.mask.blob for one in state_of(folder).models] == [
        one.mask.blob for one in state_of(first[0]).models
    ]
    assert after.model_sha256 != before.model_sha256
    assert len(StateFolder(folder / "devices/s01").model_files()) == 2
    assert (folder / "report-10-rounds.json").read_bytes() == (first[0] / "report.json").read_bytes()
    assert sparsefleet.audit(folder).problems == []
    assert sparsefleet.simulate("synthetic", folder, **options).model_sha256 == after.model_sha256
    with pytest.raises(USER_ERRORS, match="rounds = 14, not 12"):
        sparsefleet.simulate("synthetic", folder, settings={"rounds": 12}, **options)


def test_evaluation_agrees_with_the_report_and_changes_no_model(first):
    folder, report = first
    kept = {path: path.read_bytes() for path in folder.glob("devices/*/models/*")}
    result = sparsefleet.evaluate(folder, data="synthetic", devices=5, hold_out=1, local_epochs=20)
    assert list(result.columns) == ["first shared", "first personal", "local only"]
    assert result.columns["first shared"].accuracy == report.accuracy_before_fine_tuning
    assert result.columns["first personal"].accuracy == report.accuracy
    assert [len(column.by_device) for column in result.columns.values()] == [6, 6, 5]
    assert result.columns["local only"].accuracy.mean > 60
    assert f"{report.accuracy.mean:.1f}" in evaluation_table(result)
    assert kept == {path: path.read_bytes() for path in folder.glob("devices/*/models/*")}
    assert sparsefleet.audit(folder / "evaluations/1").problems == []


# These have no shared model for two devices to train.
@pytest.mark.parametrize(
    "recipe", sorted(set(shipped()) - {"local", "default-local", "centralized", "clusterfl"})
)
def test_every_recipe_runs_on_two_devices_which_stay_together(tmp_path, recipe):
    width = load_recipe(recipe, None, {}).pruning == "channels"
    report = small_run(
        tmp_path, recipe, devices=2, settings={"rounds": 4, "cohort": 10, "width": 32 if width else 8}
    )
    assert [one.cluster for one in report.devices.values()] == [0, 0]
    assert sum(entry.task == "Train" for entry in entries_of(tmp_path)) == 2 * 4


def test_library_picks_a_data_set_by_name_or_by_fit(tmp_path):
    one, two = load_dataset("synthetic", devices=2).shards
    library, task = Library("pi", None, tmp_path), msgspec.structs.replace(SYNTHETIC, name="mine")
    with pytest.raises(DataError, match="it has none"):
        library.load(task, None)
    save_shard(one, tmp_path / "monday.shard")
    (tmp_path / "other").mkdir()
    save_task(SYNTHETIC, tmp_path / "other/task.toml")
    assert library.load(task, None).name == "s01"
    save_shard(two, tmp_path / "other/s02.shard")
    assert library.load(task, "other").name == "s02"
    with pytest.raises(DataError, match="monday, other all fit"):
        library.load(task, None)
    with pytest.raises(DataError, match="has no data set"):
        library.load(task, "../monday")


def test_six_axis_task_is_total_acceleration_and_rotation(real_data):
    nine, six = (
        load_dataset(str(real_data("uci-har.zip")), task=task).shards[0]
        for task in ("uci-har", "uci-har-imu")
    )
    np.testing.assert_allclose(
        six.samples, np.hstack([9.80665 * nine.samples[:, 6:], nine.samples[:, 3:6]]), rtol=1e-6
    )
    assert six.segments == nine.segments


def test_mistyped_extension_can_be_taken_back(first, tmp_path, monkeypatch):
    folder = shutil.copytree(first[0], tmp_path / "run")
    options = {"devices": 5, "hold_out": 1, "link": "memory", "resume": True}
    interrupt(monkeypatch, Store, "commit_round")
    with pytest.raises(KeyboardInterrupt):
        sparsefleet.simulate("synthetic", folder, settings={"rounds": 700}, **options)
    back = sparsefleet.simulate("synthetic", folder, settings={"rounds": 10}, **options)
    assert (back.model_sha256, back.accuracy) == (first[1].model_sha256, first[1].accuracy)


def test_evaluation_refuses_another_dealing_and_another_protocol(first, tmp_path):
    with pytest.raises(UsageError, match="not dealt as"):
        sparsefleet.evaluate(first[0], data="synthetic", devices=4, hold_out=2)
    small_run(tmp_path, settings={"validation": True, "rounds": 1})
    with pytest.raises(UsageError, match="side by side"):
        sparsefleet.evaluate(first[0], tmp_path)


def test_old_files_among_new_ones_are_no_fair_test(tmp_path):
    def add_take_and_import(take):
        for seed, label in enumerate(["walking", "sitting"]):
            samples = np.c_[
                np.arange(1500) / 50, np.random.default_rng([take, seed]).normal([0, 9.8, 0], 1, (1500, 3))
            ]
            np.savetxt(
                tmp_path / f"csv/ann/{label}-{take}.csv",
                samples,
                "%.4f",
                ",",
                header="time,x,y,z",
                comments="",
            )
        assert main(["data", "import", str(tmp_path / "csv"), "--out", str(tmp_path / f"week{take}")]) == 0
        return tmp_path / f"week{take}"

    (tmp_path / "csv/ann").mkdir(parents=True)
    settings = {"rounds": 1, "width": 8, "fine_tune_epochs": 1}
    sparsefleet.simulate(add_take_and_import(1), tmp_path / "a", settings=settings, link="memory")
    assert sparsefleet.evaluate(tmp_path / "a", data=tmp_path / "week1", local_epochs=1).test_records["ann"]
    with pytest.raises(USER_ERRORS, match="ann mixes new files with ones that a trained on"):
        sparsefleet.evaluate(tmp_path / "a", data=add_take_and_import(2))
    later = sparsefleet.simulate(
        tmp_path / "week2", tmp_path / "b", settings=settings | {"init": str(tmp_path / "a")}, link="memory"
    )
    assert "may flatter" in later.flagged_devices["ann"]
