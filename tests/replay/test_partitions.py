from collections import Counter

import numpy as np
import pytest

from replay.dataset import Dataset
from replay.errors import DataError
from replay.partitions import repartition
from replay.shard import Shard
from replay.sources import load_dataset
from replay.splits import count_windows, split
from replay.unlikeness import unlikeness
from sparsefleet.errors import UsageError
from tests.replay.builders import TASK, counting_shard
from tests.support.runs import small_run


def windows_of(dataset, side, *division):
    parts = [getattr(split(shard, dataset.task, *division), side) for shard in dataset.shards]
    return [Counter(zip(map(bytes, part.x), part.y.tolist(), strict=True)) for part in parts]


@pytest.mark.parametrize("division", [("strict", 1, False), ("paper", 1, False), ("strict", 1, True)])
@pytest.mark.parametrize("partition", ["iid", "dirichlet", "pooled"])
def test_no_window_is_lost_changed_or_moved_across_the_split(partition, division):
    before = load_dataset("synthetic", devices=4)
    after = repartition(before, partition, 0.3, *division)
    after = Dataset(after.task, [Shard.from_bytes(shard.to_bytes()) for shard in after.shards])
    train, test = (
        [windows_of(one, side, *division) for one in (before, after)] for side in ("train", "test")
    )
    for was, now in (train, test):
        assert sum(was, Counter()) == sum(now, Counter())
    assert train[0] != train[1]
    if partition == "iid":
        assert [own.total() for own in train[0]] == [own.total() for own in train[1]] and test[0] == test[1]
    if partition == "pooled":
        assert [shard.evaluation_only for shard in after.shards] == [False] + [True] * 4
        assert test[0] == test[1][1:]


def test_lower_alpha_skews_more_and_test_windows_follow_the_training_ones():
    dataset = load_dataset("synthetic", devices=12, hold_out=1)
    skewed = [repartition(dataset, "dirichlet", alpha, "strict", 0) for alpha in (100, 1, 0.05)]
    even, some, most = (unlikeness(one).labels for one in skewed)
    assert even < 0.1 < some < 0.5 < most
    *training, held_out = skewed[-1].shards
    assert held_out.held_out and held_out.samples is dataset.shards[-1].samples
    counts = np.array([count_windows(shard, dataset.task, "strict") for shard in training])
    shares = counts / counts.sum(axis=0)
    assert np.abs(shares[:, 0] - shares[:, 1]).max() < 0.05


@pytest.mark.parametrize(
    ("partition", "alpha", "message"),
    [("dirichlet", 0, "above 0"), ("dirichlet", np.nan, "above 0"), ("pooled", 1, "hold none out")],
)
def test_impossible_partition_is_refused(partition, alpha, message):
    with pytest.raises(DataError, match=message):
        repartition(load_dataset("synthetic", devices=2, hold_out=1), partition, alpha, "strict", 0)


def test_pooled_run_may_not_fine_tune_on_test_windows(tmp_path):
    with pytest.raises(UsageError, match="shots"):
        small_run(tmp_path, "centralized", settings={"shots": 2})


def test_unlikeness_of_twins_and_of_strangers():
    def fleet(*labels):
        shards = [counting_shard((f"p{n}", label, 40), name=f"p{n}") for n, label in enumerate(labels)]
        return Dataset(TASK, shards)

    assert unlikeness(fleet("rest")) is None
    assert unlikeness(fleet("rest", "rest")) == pytest.approx((0, 0, 0), abs=1e-6)
    # Only the biases' gradients are not zero: (−⅔, ⅓, ⅓) and (⅓, −⅔, ⅓).
    assert unlikeness(fleet("rest", "wave")) == pytest.approx((0.5, 0, 3**0.5), abs=1e-6)


def test_label_unlikeness_of_gas_is_the_published_one(real_data):
    assert round(unlikeness(load_dataset(str(real_data("gas-drift.zip")))).labels, 3) == 0.153


def test_support_shift_has_the_papers_sizes_and_disjoint_intervals():
    dataset = load_dataset("support-shift", seed=5)
    counts = [count_windows(shard, dataset.task, "strict").sum(axis=1).tolist() for shard in dataset.shards]
    assert counts == [[256, 256]] * 6 and dataset.synthetic
    edges = [
        edge for shard in dataset.shards for edge in (shard.samples[:, 0].min(), shard.samples[:, 0].max())
    ]
    assert edges == sorted(edges)


@pytest.mark.parametrize("recipe", ["fedavg-mlp", "centralized"])
def test_validation_run_leaves_out_the_subjects_who_are_only_tested(tmp_path, recipe):
    report = small_run(tmp_path, recipe, devices=2, hold_out=1, settings={"rounds": 1, "validation": True})
    assert (report.scored_on, report.accuracy.devices) == ("validation windows", 2)
    assert report.accuracy_held_out is None
