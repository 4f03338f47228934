"""Learners that share lanes in torch, against the board's path."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.batched.accelerator import TorchAccelerator
from coordinator.batched.dropout import DropoutMasks
from coordinator.batched.interpreter import OPERATORS
from coordinator.batched.lockstep import Lockstep
from export.host.compiler import compile_module
from export.host.models import build_module
from learn import graph_format, seeds
from learn.board_learners import board_learner
from learn.errors import LearnError
from learn.graph_dropout import draw_mask
from learn.graph_format import Dropout
from learn.mask import Mask
from learn.regimen import Regimen
from tests.export.reference import around
from tests.export.test_coverage import FUNCTIONS, LAYERS
from tests.export.test_gradients import KINDS, random_network

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

RECORDS = (37, 5, 64, 1, 33)  # of each device: unlike numbers of steps, and short last batches


def built_in(name, window=24, channels=3, width=8):
    module = build_module(name, window=window, channels=channels, classes=4, seed=0, width=width)
    return compile_module(module, window=window, channels=channels)


def on_device(learners, graph, start, number, work, penalty=0.0):
    """Synthetic records, a mask and a generator of the device's own. Returns also what it would draw next."""
    random = seeds.generator(0, number)
    windows = random.standard_normal((RECORDS[number], graph.window, graph.channels), np.float32)
    labels = random.integers(graph.classes, size=len(windows))
    mask = Mask(random.random(len(start)) < 0.8)
    learner = learners(graph, windows, labels, mask, penalty)
    result = work(learner, mask.apply(start.copy()), random)
    return result, learner.gradient_evaluations, random.integers(2**30, size=2, dtype=np.int32).tolist()


def together(accelerator, graph, start, work, numbers=(0, 1, 2, 3, 4), **options):
    return accelerator.each(
        lambda n: on_device(accelerator.learner, graph, start, n, work, **options), numbers
    )


def assert_close(ours, boards, tolerance=1e-4):
    assert np.linalg.norm(ours - boards) <= tolerance * np.linalg.norm(boards) + 1e-7


def assert_trains_like_a_board(device, graph, start, regimen, penalty=0.0, pull=None):
    def work(learner, weights, random):
        trained, loss = learner.train(weights, random, regimen, pull)
        assert not trained[~learner.mask.keep].any()
        return trained - weights, loss

    batched = together(TorchAccelerator(device, 3), graph, start, work, penalty=penalty)
    for number, ((update, loss), *counts) in enumerate(batched):
        (boards_update, boards_loss), *boards_counts = on_device(
            board_learner, graph, start, number, work, penalty
        )
        assert np.abs(boards_update).max() > 1e-4
        assert_close(update, boards_update, 1e-3)
        assert loss == pytest.approx(boards_loss, rel=1e-4)
        assert counts == boards_counts


@pytest.mark.parametrize(
    ("model", "regimen"),
    [
        ("paper-cnn", Regimen(2, 32, "adam", 1e-3)),
        ("paper-cnn", Regimen(2, 10, "sgd", 0.05, proximal=0.5, augment=0.5)),
        ("small-cnn", Regimen(3, 16, "adam", 1e-3, anneal=True, balance=1, augment=0.75)),
        ("mlp", Regimen(2, 1000, "sgd", 0.1)),
    ],
)
def test_training_takes_the_boards_batches_changes_and_dropout(device, model, regimen):
    assert_trains_like_a_board(device, *built_in(model), regimen)


def test_penalty_and_correction(device):
    graph, start = built_in("mlp", window=1)
    pull = seeds.generator(1).standard_normal(len(start), np.float32)
    assert_trains_like_a_board(device, graph, start, Regimen(2, 8, "sgd", 0.01), penalty=0.3, pull=pull)


def test_losses_gradients_probes_and_confusions(device):
    def work(learner, weights, random):
        probe = learner.probe(weights, random, 20)
        return learner.loss(weights), learner.gradient(weights), probe, learner.confusion(weights, 4)

    graph, start = built_in("paper-cnn")
    batched = together(TorchAccelerator(device, 2), graph, start, work, penalty=0.1)
    for number, (results, *counts) in enumerate(batched):
        boards, *boards_counts = on_device(board_learner, graph, start, number, work, 0.1)
        for ours, theirs in zip(results, boards, strict=True):
            assert_close(ours, theirs)
        assert counts == boards_counts


@pytest.mark.parametrize("model", ["small-cnn", "paper-cnn"])
def test_a_devices_result_does_not_depend_on_who_trains_beside_it(device, model):
    def work(learner, weights, random):
        trained, loss = learner.train(weights, random, Regimen(2, 16, "adam", 0.01, augment=0.5))
        return trained.tobytes(), loss, learner.gradient(trained).tobytes()

    graph, start = built_in(model, window=25, width=9)
    accelerator = TorchAccelerator(device, 3)
    in_order = together(accelerator, graph, start, work)
    assert together(accelerator, graph, start, work, [4, 2, 1, 0]) == [in_order[n] for n in (4, 2, 1, 0)]
    assert on_device(accelerator.learner, graph, start, 2, work) == in_order[2]


def test_a_device_that_diverges_harms_no_other(device):
    def work(learner, weights, random):
        try:
            rate = 1e9 if learner.records == RECORDS[0] else 0.01
            return learner.train(weights, random, Regimen(4, 16, "sgd", rate))[1]
        except LearnError as error:
            return str(error)

    diverged, *others = (
        one[0] for one in together(TorchAccelerator(device, 8), *built_in("small-cnn"), work)
    )
    assert "diverged" in diverged and all(0 < loss < 5 for loss in others)


def test_a_lane_that_is_done_is_not_harmed_by_a_neighbours_further_steps(device):
    def work(learner, weights, random):
        rate = 1e6 if learner.records == RECORDS[1] else 0.01  # ends finite, but a further step overflows
        return learner.train(weights, random, Regimen(2, 16, "sgd", rate))[0].tobytes()

    setup = TorchAccelerator(device, 2), *built_in("small-cnn"), work
    assert together(*setup, [1, 2])[0] == together(*setup, [1])[0]


@settings(max_examples=15)
@given(st.integers(0, 2**64), st.integers(1, 16), st.lists(st.sampled_from([0.1, 0.5, 1.0]), min_size=1))
def test_dropout_masks_are_the_boards_bit_for_bit(device, seed, count, rates):
    dropouts = [Dropout((1, 3 + 2 * layer, 5), rate) for layer, rate in enumerate(rates[:3])]
    ours = seeds.generator(seed)
    ours.integers(9, dtype=np.int32)  # leaves half a draw in store
    boards = copy.deepcopy(ours)
    with torch.device(device):
        masks = DropoutMasks(dropouts, 16)
        drawn = masks.masks(torch.tensor(masks.keys([None, (ours, count)])))
    for dropout, mask in zip(dropouts, drawn, strict=True):
        assert np.array_equal(mask[1, :count].cpu(), draw_mask(dropout, count, boards))
    assert ours.bit_generator.state == boards.bit_generator.state


def test_every_operator_that_a_board_runs_has_its_torch_form():
    assert OPERATORS.keys() == graph_format.OPERATORS.keys()


def assert_one_step_agrees(device, module, window, channels):
    graph, start = compile_module(module, window=window, channels=channels)

    def work(learner, weights, random):
        learner.mask = Mask.dense(len(start))  # zeros make ties, which rounding may break either way
        return (start - learner.train(start, random, Regimen(1, 16, "sgd", 1))[0]), learner.loss(start)

    (step, loss), *_ = on_device(TorchAccelerator(device, 2).learner, graph, start, 1, work)
    (boards_step, boards_loss), *_ = on_device(board_learner, graph, start, 1, work)
    assert_close(step, boards_step, 1e-3)
    assert loss == pytest.approx(boards_loss, rel=1e-4)


@pytest.mark.parametrize("examples", [10, pytest.param(150, marks=pytest.mark.long)])
def test_random_networks(device, examples):
    @settings(max_examples=examples)
    @given(st.data(), st.lists(st.sampled_from(KINDS), min_size=4, max_size=7))
    def check(data, kinds):
        assert_one_step_agrees(device, *random_network(data.draw, kinds))

    check()


@pytest.mark.long
@pytest.mark.parametrize("middle", [*FUNCTIONS.values(), *LAYERS])
def test_every_supported_layer(device, middle):
    torch.manual_seed(0)
    assert_one_step_agrees(device, around(middle), 12, 3)


def test_lockstep_fills_lanes_and_never_overlaps_an_owners_jobs():
    lockstep, calls, events = Lockstep(), [], []

    def doubled(items):
        calls.append(list(items))
        return [2 * item for item in items]

    def job(*items):
        return lambda: events.extend([items, lockstep.ask(doubled, 3, items)])

    lockstep.start(job(1, 2), "a")
    lockstep.start(job(3, 4), "b")
    assert (calls, events) == ([[1, 2, 3]], [(1, 2), [2, 4]])
    lockstep.start(job(5), "b")
    lockstep.finish()
    assert calls == [[1, 2, 3], [4], [5]] and events[2:] == [(3, 4), [6, 8], (5,), [10]]
