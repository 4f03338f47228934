import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsefleet
from benchmarks.scale_model import DENSE, SETTINGS
from benchmarks.scale_parts import mosquitto, simulate
from coordinator.store import Store
from edge_client.state import StateFolder
from export.board.runtime import Classifier
from learn.pruning import _least
from replay.sources import load_dataset
from replay.splits import split
from sparsefleet import Query, State, Strategy, ask, tasks
from tests.faults.test_awkward_moments import interrupt
from tests.support.runs import report_of, state_of
from wire.codec.delta import _weakest_first
from wire.codec.floats import Held


@given(st.integers(0, 10**6), st.integers(0, 40))
def test_quick_selections_break_ties_as_a_stable_sort_does(seed, count):
    random = np.random.default_rng(seed)
    values, keep = np.float32(random.choice([-2, -0.0, 0, 1e-40, 2, np.inf], 50)), random.random(50) < 0.7
    kept = np.flatnonzero(keep)
    assert sorted(_least(values, keep, count)) == sorted(kept[values[kept].argsort(kind="stable")[:count]])
    by_size = np.where(keep, np.abs(values), np.inf).argsort(kind="stable")
    assert np.array_equal(_weakest_first(Held(values, keep)), by_size)


@pytest.fixture
def broker(program):
    program("mosquitto")
    with mosquitto() as running:
        yield running


@pytest.mark.long
def test_float32_goes_down_and_comes_back_bit_for_bit(tmp_path, broker):
    echoed = []

    class Echo(Strategy):
        async def round(self, state, number):
            standing_still = tasks.Train(tasks.Training(1, 32, "sgd", 0))
            answers = await ask(Query(standing_still, state.models, self.devices, each=True))
            echoed.extend(answer.vector.tobytes() for answer in answers.each.values())
            return State(state.models)

    settings = SETTINGS | DENSE | {"rounds": 1, "server_momentum": 0}
    sparsefleet.simulate(
        "synthetic", tmp_path, devices=2, settings=settings, strategy=Echo, broker=broker.url
    )
    weights = state_of(tmp_path).models[0].weights
    assert len(weights) > 5_000_000
    assert [vector == weights.tobytes() for vector in echoed] == [True, True]
    assert sparsefleet.audit(tmp_path).problems == []


@pytest.mark.long
def test_default_prunes_resumes_and_exports_five_million_weights(tmp_path, broker, monkeypatch):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    assert simulate(whole, 2, SETTINGS, broker).peak_together < 3e9
    interrupt(monkeypatch, Store, "commit_round", lambda store, number, *_: number == 3)
    with pytest.raises(KeyboardInterrupt):
        sparsefleet.simulate("synthetic", resumed, devices=2, settings=SETTINGS, broker=broker.url)
    report = sparsefleet.simulate("synthetic", resumed, devices=2, broker=broker.url, resume=True)
    assert report.model_sha256 == report_of(whole)["model_sha256"]
    assert report.sparsity >= 0.72
    assert sparsefleet.audit(whole).problems == sparsefleet.audit(resumed).problems == []

    shard = load_dataset("synthetic", devices=2, seed=report.recipe.seed).shards[0]
    device = resumed / "devices" / shard.name
    kept = StateFolder(device).trained_in(report.run).model
    assert kept.weights.tobytes() == state_of(resumed).models[0].weights.tobytes()
    test = split(shard, report.task, report.recipe.split, report.recipe.seed).test
    for format in ("onnx", "tflite"):
        sparsefleet.export(device, tmp_path / "out", format=format)
        exact, rounded = (
            Classifier.from_file(tmp_path / "out" / f"{name}.{format}").predict(test.x)
            for name in ("personal", "personal.int8")
        )
        assert 100 * np.mean(exact.argmax(1) == test.y) == pytest.approx(report.devices[shard.name].accuracy)
        assert np.abs(rounded - exact).mean() < 0.02
