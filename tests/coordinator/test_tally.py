from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinator.bounds import flags_for, outlying_readings
from coordinator.errors import RunError
from coordinator.strategies.linkage import agglomerate
from coordinator.strategies.queries import Query, ask, drive, together
from coordinator.tally import Tally
from learn.errors import LearnError
from learn.layout import Layout, Tensor
from learn.mask import Mask
from learn.model import Model
from wire.codec import Codec, encode_numbers
from wire.errors import ProtocolError
from wire.messages import Result
from wire.tasks import Train, Training

RECORDS = {"a": 1, "b": 3, "c": 4}


def model_of(keep, weights=0):
    graph = SimpleNamespace(layout=Layout((Tensor("w", (len(keep),), True),)), blob=b"")
    return Model(graph, np.broadcast_to(weights, len(keep)), Mask(np.array(keep)))


def tally(keep, **options):
    model = model_of(keep)
    query = Query(Train(Training(1, 1, "sgd", 1)), [model], "abc", ("value", "square", "sign"), **options)
    return Tally(query, RECORDS, 1, Codec())


def result(values, loss=0.0):
    return Result(vector=np.float32(values).tobytes(), numbers=encode_numbers([loss]))


def test_means_are_weighted_among_those_who_answered():
    sums = tally([True, False, True], by_records=True)
    sums.add("b", result([2, -4], loss=8))
    sums.add("a", result([6, 4], loss=4))
    answers = sums.answers()
    assert answers.devices == ["a", "b"]
    means = {name: mean.tolist() for name, mean in answers.mean.items()}
    assert means == {"value": [3, 0, -2], "square": [12, 0, 16], "sign": [1, 0, -0.5]}
    assert answers.numbers == [7]


@given(st.permutations("abc"), st.integers(0, 10**6))
def test_order_of_arrival_changes_no_bit(order, seed):
    random = np.random.default_rng(seed)
    results = {
        name: result(random.normal(size=50) * 10.0 ** random.integers(-6, 3), random.random())
        for name in "abc"
    }
    outcomes = []
    for arrivals in ("abc", order):
        sums = tally([True] * 50)
        for device in arrivals:
            sums.add(device, results[device])
        outcomes.append((sums.answers().mean["value"].tobytes(), sums.answers().numbers))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("bad", [[1], [1, np.nan], [1, 1e30], [1, 1e4]])
def test_refused_result_leaves_no_trace(bad):
    sums = tally([True, True])
    sums.add("a", result([1, 2]))
    with pytest.raises((ProtocolError, LearnError)):
        sums.add("b", result(bad))
    assert sums.answers().mean["value"] == pytest.approx([1, 2])


def test_together_sends_the_queries_of_its_parts_at_once():
    async def part(*queries):
        return [await ask(query) for query in queries]

    batches = []

    def answer(queries):
        batches.append(queries)
        return [query.upper() for query in queries]

    results = drive(together([part("a", "b"), part(), together([part("c"), part("d", "e", "f")])]), answer)
    assert results == [["A", "B"], [], [["C"], ["D", "E", "F"]]]
    assert batches == [["a", "c", "d"], ["b", "e"], ["f"]]


def test_clusters_follow_direction_not_length():
    updates = np.float32([[1, 0.1], [0, 5], [100, 0], [-1, -1], [0.01, 0.1], [-9, -8]])
    assert agglomerate(updates, 3) == [0, 1, 0, 2, 1, 2]
    assert agglomerate(updates[:2], 3) == [0, 1]
    assert sorted(set(agglomerate(0 * updates, 2))) == [0, 1]


def test_long_update_is_cut_to_the_bound_and_its_device_flagged():
    model = model_of([True, False, True], [3, 0, 4])
    sums = Tally(Query(Train(Training(1, 1, "sgd", 1)), [model], "ab"), RECORDS, 1, Codec(), bound=0.2)
    sums.add("a", result([3, 4.5]))
    sums.add("b", result([3 + 1e20, 4]))
    assert sums.answers().mean["value"] == pytest.approx([3.5, 0, 4.25])
    assert list(flags_for(sums.excesses, fleet_size=3)) == ["b"]


def test_no_board_is_blamed_when_most_updates_are_too_long():
    assert flags_for({"a": 2, "b": 3, "c": 0.5}, fleet_size=3) == {}
    assert flags_for({"a": 1.2, "b": 0.4, "c": 0.5}, fleet_size=3) == {}  # it merely has more data
    with pytest.raises(RunError, match="diverged"):
        flags_for({"a": 2000, "b": 3000, "c": 0.5}, fleet_size=3)


def test_of_two_boards_only_a_constant_one_is_an_outlier():
    sound, dead, faint, stuck = np.array([[9, 100], [0.01, 1e-4], [0, 1e-4], [3e4, 9e8]])
    assert "never change" in outlying_readings({"a": sound, "b": dead})["b"]
    assert not outlying_readings({"a": dead, "b": dead})
    assert not outlying_readings({"a": sound, "b": faint})
    assert list(outlying_readings({"a": sound, "b": stuck})) == ["b"]
    assert list(outlying_readings({"a": sound, "b": sound, "c": stuck * [1, 2]})) == ["c"]
