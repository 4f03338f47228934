"""Sums of encoded inputs, against sums of floats."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wire.errors import ProtocolError
from wire.secure.fixed_point import FixedPoint, limit_of, output_for
from wire.secure.messages import Encoding

SEGMENTS, RANGES = [13, 0, 30], np.array([2.0**-7, 1, 4])
LIMITS = np.repeat(RANGES, SEGMENTS)


def fixed_point(weights, levels, fill=True):
    output = output_for("value", RANGES, levels, weights, fill=fill)
    return FixedPoint(Encoding(sum(weights), SEGMENTS, [output], 10, 20), len(weights), 1, 1), output


def added(inputs):
    return sum(int.from_bytes(one, "little") for one in inputs).to_bytes(len(inputs[0]), "little")


WEIGHTS = st.lists(st.integers(1, 10**7), min_size=3, max_size=12)


@settings(max_examples=40)
@given(WEIGHTS, st.integers(1, 2**20), st.integers(0, 2))
def test_the_mean_of_the_survivors_is_within_the_bound(weights, levels, dropped):
    coder, random, kept = fixed_point(weights, levels)[0], np.random.default_rng(levels), weights[dropped:]
    vectors, numbers = random.uniform(-1, 1, (len(kept), 43)) * LIMITS, random.normal(0, 50, len(kept))
    inputs = [coder.encode([v], [x], [2], w, random) for v, x, w in zip(vectors, numbers, kept, strict=True)]
    totals = coder.decode(added(inputs), kept)
    assert (abs(totals.vectors[0] - np.average(vectors, 0, kept)) <= totals.vector_errors[0]).all()
    assert abs(totals.numbers[0] - np.average(numbers, 0, kept)) <= totals.number_error
    assert (totals.counts, totals.clipped) == ([2 * len(kept)], 0)


@settings(max_examples=40)
@given(WEIGHTS, st.integers(1, 2**20), st.sampled_from([-1, 1]))
def test_no_bit_is_spare_and_the_worst_case_does_not_overflow(weights, levels, sign):
    (coder, output), random = fixed_point(weights, levels), np.random.default_rng(0)
    largest = 2 * sum(limit_of(levels, weight, len(weights), sum(weights)) for weight in weights)
    assert 2 ** (output.bits - 1) <= largest < 2**output.bits and output.levels >= levels
    inputs = [coder.encode([sign * 1e9 * LIMITS], [sign * 1e30], [0], weight, random) for weight in weights]
    totals = coder.decode(added(inputs), weights)
    assert (abs(totals.vectors[0] - sign * LIMITS) <= totals.vector_errors[0]).all()
    assert totals.numbers[0] == pytest.approx(sign * 1024)
    assert (totals.counts, totals.clipped) == ([0], 44 * len(weights))


def test_signs_add_up_exactly_and_small_values_count_on_average():
    (coder, output), random = fixed_point([1] * 7, 1, fill=False), np.random.default_rng(0)
    signs = random.integers(-1, 2, (7, 43))
    totals = coder.decode(
        added([coder.encode([row * LIMITS], [0], [0], 1, random) for row in signs]), [1] * 7
    )
    assert output.bits == 4 and np.allclose(totals.vectors[0], signs.mean(0) * LIMITS, rtol=1e-12)
    means = [
        coder.decode(coder.encode([0.1 * LIMITS], [0], [0], 1, random), [1]).vectors[0] for _ in range(100)
    ]
    assert np.mean(means / LIMITS) == pytest.approx(0.1, abs=0.02)


def test_a_sum_whose_masks_did_not_cancel_is_refused():
    coder = fixed_point([1] * 3, 100)[0]
    with pytest.raises(ProtocolError, match="did not cancel"):
        coder.decode(np.random.default_rng(0).bytes(coder.size), [1] * 3)
