import contextlib
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wire.codec import Coding, entropy
from wire.codec.floats import Held
from wire.errors import ProtocolError

FLOAT32, FLOAT16, DELTA = (Coding(name).codec() for name in ("float32", "float16", "delta"))
seeds = st.integers(0, 2**32)
layouts = st.lists(st.integers(0, 90), min_size=1, max_size=5).map(np.array)


def tensors(random, sizes, lowest=-8, highest=4):
    scales = np.repeat(10.0 ** random.integers(lowest, highest, len(sizes)), sizes)
    return (random.laplace(size=sizes.sum()) * scales).astype(np.float32)


def entropy_bytes(integers):
    counts = np.unique(integers, return_counts=True)[1]
    return -(counts * np.log2(counts / counts.sum())).sum() / 8


@given(st.lists(st.integers(-(2**31), 2**31 - 1) | st.integers(-9, 9), max_size=70))
def test_any_integers_survive_the_entropy_coder(integers):
    data = entropy.pack(entropy.fold_signs(np.array(integers, np.int32)))
    assert entropy.unfold_signs(entropy.unpack(data, len(integers))).tolist() == integers
    assert len(data) <= entropy.most_bytes(len(integers))


@pytest.mark.parametrize(
    ("spread", "excess"), [(0.3, 1.13), (0.7, 1.05), (2, 1.05), (30, 1.03), (3000, 1.02)]
)
def test_coded_size_is_near_the_entropy(spread, excess):
    integers = np.rint(np.random.default_rng(0).laplace(0, spread, 400_000)).astype(np.int32)
    assert len(entropy.pack(entropy.fold_signs(integers))) < excess * entropy_bytes(integers)


@pytest.mark.parametrize("codec", [FLOAT32, FLOAT16, DELTA])
@given(seed=seeds, sizes=layouts, has_older=st.booleans())
def test_a_rounded_model_travels_exactly(codec, seed, sizes, has_older):
    random = np.random.default_rng(seed)
    weights, pace = tensors(random, sizes, highest=3), tensors(random, np.ones_like(sizes)) ** 2
    rounded = codec.rounded(weights, sizes, pace)
    held = rounded + tensors(random, sizes) if has_older else None
    assert np.array_equal(codec.decode(codec.encode_weights(rounded, sizes, held), sizes, held), rounded)
    assert np.array_equal(codec.rounded(rounded, sizes, pace), rounded)


@given(seeds, layouts)
def test_a_result_is_off_by_half_a_step_at_most(seed, sizes):
    values = tensors(np.random.default_rng(seed), sizes)
    data = DELTA.encode_result(values, sizes)
    errors = DELTA.decode(data, sizes) - values
    assert len(data) <= DELTA.most_bytes(sizes)
    for own, error in zip(*(np.split(whole, np.cumsum(sizes)) for whole in (values, errors)), strict=True):
        assert not len(own) or np.abs(error).max() <= 0.5 * 1.13 * np.sqrt(np.mean(own.astype(float) ** 2))


def test_a_model_goes_as_the_cheaper_of_a_difference_and_a_fresh_copy():
    random, sizes, pace = np.random.default_rng(1), np.array([4000]), np.float32([0.01])
    near, far = random.normal(size=(2, 4000)).astype(np.float32)
    model = DELTA.rounded(near + random.normal(0, 0.01, 4000).astype(np.float32), sizes, pace)
    fresh = DELTA.encode_weights(model, sizes, None)
    assert len(DELTA.encode_weights(model, sizes, near)) < 0.3 * len(fresh)
    assert DELTA.encode_weights(model, sizes, far) == fresh
    with pytest.raises(ProtocolError, match="not here"):
        DELTA.decode(DELTA.encode_weights(model, sizes, near), sizes)


@pytest.mark.parametrize("codec", [FLOAT32, DELTA])
@given(seed=seeds, size=st.integers(1, 300), density=st.floats(0, 1), has_older=st.booleans())
def test_masks_travel_exactly(codec, seed, size, density, has_older):
    random = np.random.default_rng(seed)
    keep = random.random(size) < density
    older = keep ^ (random.random(size) < 0.05)
    held = Held(np.float32(random.integers(-3, 4, size) * older), older) if has_older else None
    assert np.array_equal(codec.decode_mask(codec.encode_mask(keep, held), size, held), keep)


def test_pruning_the_smallest_weights_costs_few_bytes():
    weights = np.random.default_rng(2).normal(size=16_000).astype(np.float32)
    held = Held(weights, np.ones(16_000, bool))
    assert len(DELTA.encode_mask(np.abs(weights) > 0.7, held)) < 100


@pytest.mark.parametrize("codec", [FLOAT32, FLOAT16, DELTA])
@pytest.mark.parametrize("values", [[], [1.0] * 5, [1.0, np.nan], [np.inf, 1.0]])
def test_wrong_length_or_non_finite_values_are_refused(codec, values):
    with pytest.raises(ProtocolError):
        codec.decode(codec.encode_result(np.float32(values), np.array([len(values)])), np.array([2]))


@given(seeds, st.integers(0, 40), st.binary(max_size=6), st.integers(0, 60))
def test_garbled_bytes_raise_nothing_but_a_protocol_error(seed, at, junk, cut):
    random, sizes = np.random.default_rng(seed), np.array([30, 0, 21])
    values, keep = tensors(random, sizes), random.random(51) < 0.5
    data, mask = DELTA.encode_result(values, sizes), DELTA.encode_mask(keep, None)
    with contextlib.suppress(ProtocolError):
        assert np.isfinite(DELTA.decode(data[:at] + junk + data[at + cut :], sizes, values)).sum() == 51
    with contextlib.suppress(ProtocolError):
        assert len(DELTA.decode_mask(mask[:at] + junk + mask[at + cut :], 51, Held(values, keep))) == 51


def test_a_compression_bomb_is_not_unpacked():
    with pytest.raises(ProtocolError):
        entropy.unpack(b"\0" + zlib.compress(bytes(10**7))[2:-4], 100)


def test_documented_bytes():
    values, sizes = np.float32([1, -2]), np.array([2])
    assert FLOAT32.encode_result(values, sizes).hex() == "0000803f000000c0"
    assert FLOAT16.encode_result(values, sizes).hex() == "003c00c0"
    data = DELTA.encode_weights(values, sizes, None)
    assert (data[:3].hex(" "), zlib.decompress(data[3:], -15).hex()) == ("00 b0 00", "23")
