"""Built-in models, and those from a user's file."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

from export.board.runtime import Classifier
from export.errors import ModelError
from export.host.models import build_module
from export.user_code import load_object
from tests.export.exported import FLOAT_TOLERANCE, INT8_TOLERANCE, case_of
from tests.export.reference import assert_matches_torch


def build(spec, **changes):
    return build_module(spec, **{"window": 16, "channels": 3, "classes": 4, "seed": 0, **changes})


def flat(module):
    return torch.nn.utils.parameters_to_vector(module.parameters())


@pytest.fixture
def user_file(tmp_path):
    def write(source):
        (tmp_path / "mine.py").write_text(f"from torch import nn\n{source}\n")
        return f"{tmp_path / 'mine.py'}:build"

    return write


@pytest.mark.parametrize(("window", "channels", "size"), [(200, 3, 124_198), (128, 9, 89_254)])
def test_the_paper_cnn_has_the_papers_size_and_initialisation(window, channels, size):
    module = build("paper-cnn", window=window, channels=channels, classes=6)
    assert len(flat(module)) == size
    assert module.conv2.weight.abs().max().item() == pytest.approx((6 / (320 + 320)) ** 0.5, rel=1e-2)
    assert not module.conv2.bias.any()


def test_the_mlp_has_the_asked_width_and_variance():
    module = build("mlp", window=1, channels=400, width=64)
    assert module.dense.weight.shape == (64, 400)
    assert module.dense.weight.var().item() == pytest.approx(1 / 400, rel=0.05)
    assert not module.dense.bias.any()


@pytest.mark.parametrize(("window", "channels", "width"), [(1, 5, 4), (7, 1, 1), (8, 1, 1), (21, 9, 8)])
def test_the_small_cnn_trains_and_exports_for_any_window(window, channels, width):
    module = build("small-cnn", window=window, channels=channels, width=width)
    assert_matches_torch(module, window, channels)
    case = case_of(module, window, channels)
    for format, int8 in product(("onnx", "tflite"), (False, True)):
        found = Classifier.from_bytes(case.file(format, int8)).predict(case.windows)
        np.testing.assert_allclose(found, case.expected, atol=INT8_TOLERANCE if int8 else FLOAT_TOLERANCE)


def test_the_small_cnn_in_int8_is_under_a_twelfth_of_the_paper_cnn():
    case = case_of(build("small-cnn", window=128, channels=9, classes=6), 128, 9)
    assert len(case.file("onnx", int8=True)) < 4 * 89_254 / 12


def test_the_seed_alone_fixes_the_weights(user_file):
    for spec in (
        "mlp",
        user_file("def build(classes): return nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))"),
    ):
        state = torch.get_rng_state()
        first, again, other = (flat(build(spec, seed=seed)) for seed in (1, 1, 2))
        assert torch.equal(first, again) and not torch.equal(first, other)
        assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("spec", "changes", "message"),
    [
        ("paper-cnn", {"window": 1}, '4 samples or more.*"mlp"'),
        ("mlp", {"width": 0}, "width must be 1 or more"),
        ("resnet", {}, "unknown model 'resnet'.*paper-cnn"),
        ("missing.py:build", {}, "no file .*missing.py"),
        ("mine.py", {}, "my_file.py:build"),
    ],
)
def test_bad_specs(spec, changes, message):
    with pytest.raises(ModelError, match=message):
        build(spec, **changes)


def test_a_class_gets_the_keywords_that_it_names(user_file):
    spec = user_file("""
class build(nn.Sequential):
    def __init__(self, classes, *, window, width=7):
        super().__init__(nn.Flatten(), nn.Linear(3 * window, width), nn.Linear(width, classes))
""")
    assert build(spec)[1].weight.shape == (7, 48)
    assert build(spec, width=5)[1].weight.shape == (5, 48)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(): pass", "nothing called build"),
        ("def build(:", "SyntaxError"),
        ("raise ValueError('two\\nlines')", "line 2: ValueError: two lines"),
        ("raise SystemExit(3)", "SystemExit"),
        ("build = nn.ReLU()", "instance of ReLU"),
        ("def build(depth): pass", "requires 'depth'"),
        ("def build(): return 1 / 0", "ZeroDivisionError"),
        ("def build(): pass", "returned NoneType"),
        ("def build(): return nn.Linear(5, 4)", r"fails on windows of shape \[batch, 3, 16\]"),
        ("def build(): return nn.Flatten()", r"shape \[batch, 4\]"),
        ("def build(): return nn.GRU(16, 4)", "one tensor"),
    ],
)
def test_faults_in_a_users_file_give_one_line(user_file, source, message):
    with pytest.raises(ModelError, match=message) as refusal:
        build(user_file(source))
    assert "\n" not in str(refusal.value)


def test_a_users_file_may_have_dataclasses_and_neighbours(tmp_path):
    (tmp_path / "a_neighbour_of_json.py").write_text("RATE = 3")
    (tmp_path / "json.py").write_text(
        "from __future__ import annotations\n"
        "import dataclasses, json, a_neighbour_of_json\n"
        "@dataclasses.dataclass\n"
        "class State:\n"
        "    rate: str = json.dumps(a_neighbour_of_json.RATE)\n"
    )
    assert load_object(f"{tmp_path / 'json.py'}:State")().rate == "3"


def test_the_example_in_the_docs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    (tmp_path / "my_file.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    assert_matches_torch(build(f"{tmp_path / 'my_file.py'}:build", window=64), 64, 3)
