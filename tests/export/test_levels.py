"""A personal model's remembered levels: in numpy, in its stored form and in every exported file."""

from dataclasses import replace

import numpy as np
import pytest

from export.board.runtime import Classifier
from export.host.models import build_module
from learn.errors import LearnError
from learn.levels import penalties, usual_levels
from learn.model import Model
from tests.export.exported import FLOAT_TOLERANCE, INT8_TOLERANCE, case_of


def resting_at(*levels):
    return np.repeat(np.float32(levels)[:, None, None], 4, axis=1)


def test_interleaved_levels_are_told_apart_and_far_ones_favour_no_class():
    usual = usual_levels(resting_at(0, 0.2, 0.4, 0.6), np.array([0, 1, 0, 1]), classes=3)
    near, far = penalties(resting_at(0.01, 0.21, 0.39, 0.62), usual), penalties(resting_at(30), usual)
    assert near[:, :2].argmin(axis=1).tolist() == [0, 1, 0, 1]
    assert near[0, :2] == pytest.approx(np.log([0.01**2 + 1e-3, 0.19**2 + 1e-3]), abs=1e-4)
    assert np.array_equal(near[:, 2], near.min(axis=1))  # the class that was never recorded
    assert np.ptp(far) < 0.02


@pytest.fixture(scope="module", params=["small-cnn", "paper-cnn"])
def case(request):
    plain = case_of(
        build_module(request.param, window=16, channels=3, classes=3, seed=0, width=8), 16, level=10
    )
    scaled = plain.model.scaler.apply(plain.windows)
    usual = usual_levels(scaled[:5], np.array([0, 1, 0, 1, 2]), 3)
    odds = plain.expected * np.exp(-penalties(scaled, usual))
    return replace(
        plain, model=plain.model.with_levels(usual), expected=odds / odds.sum(axis=1, keepdims=True)
    )


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize(("int8", "tolerance"), [(False, FLOAT_TOLERANCE), (True, INT8_TOLERANCE)])
def test_exported_files_apply_them(case, format, int8, tolerance):
    predicted = Classifier.from_bytes(case.file(format, int8)).predict(case.windows)
    assert predicted == pytest.approx(case.expected, abs=tolerance)


def test_they_are_stored_and_covered_by_the_digest(case):
    stored = case.model.to_bytes()
    assert np.array_equal(Model.from_bytes(stored).levels, case.model.levels)
    with pytest.raises(LearnError, match="damaged"):
        Model.from_bytes(stored[:-1] + b"\x7e")
