"""Compiled gradients against autograd, over random architectures."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from export.host.models import build_module
from tests.export.reference import Custom, assert_matches_torch, with_head

ACTIVATIONS = [nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Hardswish]


def divisors(number):
    return st.sampled_from([each for each in range(1, number + 1) if number % each == 0])


def convolution(draw, channels, length):
    groups = draw(divisors(channels))
    size, dilation = draw(st.integers(1, 6)), draw(st.integers(1, 3))
    least = max(0, ((size - 1) * dilation + 2 - length) // 2)
    padding = draw(st.integers(least, least + 4) | st.just("same"))
    stride = 1 if padding == "same" else draw(st.integers(1, 4))
    outputs = groups * draw(st.integers(1, 3))
    return nn.Conv1d(channels, outputs, size, stride, padding, dilation, groups, bias=draw(st.booleans()))


def pooling(draw, channels, length):
    size = draw(st.integers(1, min(length, 7)))
    stride, padding = draw(st.just(size) | st.integers(1, 4)), draw(st.integers(0, size // 2))
    if draw(st.booleans()):
        return nn.AvgPool1d(size, stride, padding, draw(st.booleans()), draw(st.booleans()))
    dilation = draw(st.integers(1, 2)) if 2 * size <= length else 1
    return nn.MaxPool1d(size, stride, padding, dilation, ceil_mode=draw(st.booleans()))


def adaptive_pooling(draw, channels, length):
    return draw(st.sampled_from([nn.AdaptiveAvgPool1d, nn.AdaptiveMaxPool1d]))(draw(divisors(length)))


def activation(draw, channels, length):
    return draw(st.sampled_from(ACTIVATIONS))()


def normalisation(draw, channels, length):
    if length < 4:  # so few numbers normalise to a near constant, whose gradient is mostly rounding
        return nn.Identity()
    if draw(st.booleans()):
        layer = nn.GroupNorm(draw(divisors(channels)), channels, eps=1e-3)
    else:
        layer = nn.LayerNorm(draw(st.sampled_from([[length], [channels, length]])), eps=1e-3)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    return layer


def dropout(draw, channels, length):
    return draw(st.sampled_from([nn.Dropout, nn.Dropout1d]))(draw(st.sampled_from([0.1, 0.5])))


def linear(draw, channels, length):
    return nn.Linear(length, draw(st.integers(1, 12)), bias=draw(st.booleans()))


def branch(draw, channels, length):
    join = draw(st.sampled_from([torch.add, torch.mul, lambda *parts: torch.cat(parts, 1)]))
    side = nn.Sequential(nn.Conv1d(channels, channels, 3, padding=1), activation(draw, channels, length))
    return Custom(lambda self, x: join(x, self.side(x)), side=side)


def swap(draw, channels, length):
    return Custom(lambda _, x: x.transpose(1, 2))


KINDS = [convolution, pooling, adaptive_pooling, activation, normalisation, dropout, linear, branch, swap]


def random_network(draw, kinds):
    torch.manual_seed(draw(st.integers(0, 999)))
    window, channels = draw(st.integers(5, 33)), draw(st.integers(1, 4))
    layers = [nn.Conv1d(channels, draw(st.sampled_from([2, 4, 6])), 1)]
    values = layers[0](torch.ones(2, channels, window))
    for kind in kinds:
        layers.append(kind(draw, *values.shape[1:]))
        values = layers[-1](values)
    return with_head(layers, window, channels), window, channels


pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@settings(max_examples=120)
@given(st.data(), st.lists(st.sampled_from(KINDS), min_size=2, max_size=7), st.integers(2, 9))
def test_random_networks_on_a_full_and_a_short_last_batch(data, kinds, batch):
    short = data.draw(st.integers(1, batch - 1))
    assert_matches_torch(*random_network(data.draw, kinds), batches=(batch, short))


@pytest.mark.parametrize("kind", [convolution, pooling])
@settings(max_examples=80)
@given(data=st.data())
def test_every_geometry_of_a_sliding_layer(kind, data):
    assert_matches_torch(*random_network(data.draw, [kind]), batches=(3,))


@settings(max_examples=20)
@given(st.integers(3, 5), st.integers(0, 5), st.integers(20, 40), st.sampled_from([1, 2, 48]), st.booleans())
def test_wide_convolutions_take_the_winograd_path(size, padding, window, groups, bias):
    torch.manual_seed(0)
    layers = [
        nn.Conv1d(2, 48, 1),
        nn.Conv1d(48, 96, size, padding=padding, groups=groups, bias=bias),
        nn.Tanh(),
    ]
    graph = assert_matches_torch(with_head(layers, window, 2), window, 2)
    assert "MatMul" in {node.operator for node in graph.program.nodes}


@pytest.mark.parametrize(
    ("spec", "window", "channels"), [("paper-cnn", 200, 3), ("paper-cnn", 128, 9), ("mlp", 1, 128)]
)
@pytest.mark.parametrize("fill", [None, np.ones_like, np.zeros_like], ids=["noise", "ones", "zeros"])
def test_built_in_models(spec, window, channels, fill):
    module = build_module(spec, window=window, channels=channels, classes=6, seed=1)
    assert_matches_torch(module, window, channels, batches=(5, 1), fill=fill)


@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool1d(2),
        nn.MaxPool1d(3, 2, padding=1),
        nn.MaxPool1d(6, 3),
        nn.Sequential(nn.ReLU(), nn.MaxPool1d(4)),
        nn.AdaptiveMaxPool1d(1),
        Custom(lambda _, x: x.max(2).values),
        Custom(lambda _, x: x.amax(2)),
        Custom(lambda _, x: x.min(2)[0]),
        Custom(lambda _, x: x.std(2) + x.norm(dim=2)),
    ],
)
@pytest.mark.parametrize("fill", [np.ones_like, np.zeros_like, np.sign])
def test_ties_send_the_gradient_where_torch_does(pool, fill):
    # Each position has a weight of its own, so its gradient shows which one won.
    offset = Custom(lambda self, x: x + self.offset, offset=nn.Parameter(torch.zeros(2, 13)))
    assert_matches_torch(with_head([offset, pool], 13, 2), 13, 2, fill=fill)


def test_a_long_kernel_on_few_channels_makes_no_larger_graph():
    def nodes(size):
        return len(assert_matches_torch(with_head([nn.Conv1d(3, 2, size)], 128, 3), 128, 3).program.nodes)

    assert nodes(128) <= nodes(64) == nodes(16)
