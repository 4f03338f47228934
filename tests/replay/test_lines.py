import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from replay.lines import MAX_LINE_BYTES, Block, LineParser, format_header, format_lines
from tests.replay.builders import TASK

NUMBERED = replace(TASK, labels=("0", "1"))


def rows(blocks):
    """Each sample as (after a gap, time, values, label)."""
    return [
        (block.after_gap and not row, None if block.times is None else block.times[row], values, block.label)
        for block in blocks
        for row, values in enumerate(block.samples.tolist())
    ]


def parse(*pieces, task=TASK):
    parser = LineParser(task)
    blocks = [block for piece in pieces for block in parser.feed(piece)] + parser.finish()
    return rows(blocks), parser.bad_lines


@pytest.mark.parametrize(
    ("text", "time", "label"),
    [
        (b"1,2", None, None),
        (b" 1\t2\r\n", None, None),
        (b"\xef\xbb\xbf1, 2\n", None, None),
        (b"7.5 1 2\n", 7.5, None),
        (b"1,2, Wave\r\n", None, "wave"),
        (b"# made by imu.py\n7.5,1,2,jump up\n", 7.5, "jump up"),
        (b"Label,B,battery,a,Time (ms)\nrest,2,low,1,7500\n", 7.5, "rest"),
        (b"a_mg b_mg\n1000 2000\n", None, None),
    ],
)
def test_the_forms_of_a_line(text, time, label):
    assert parse(text) == ([(True, time, [1, 2], label)], {})


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"0.1,nan,2", "finite"),
        (b"0.1,1e39,2", "finite"),
        (b"inf,1,2", "finite"),
        (b"0.1,,2", "missing"),
        (b"0.1,1", "a field more or less"),
        (b"0.1", "fewer fields"),
        (b"0,1,1,5", "send a header"),
        (b"\xff\xfe overflow", "words"),
        (b"0.1,1,2" + b" " * MAX_LINE_BYTES, "longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_line_is_a_counted_gap(line, reason):
    samples, bad = parse(b"0,1,2\n" + line, b"\n0.2,3,4\n0.3,5,6\n")
    assert samples == [(True, 0, [1, 2], None), (True, 0.2, [3, 4], None), (False, 0.3, [5, 6], None)]
    assert [(reason in found, count) for found, count in bad.items()] == [(True, 1)]


def test_empty_lines_and_jumps_in_time_are_gaps():
    samples, bad = parse(b"0 1 1\n0.2 1 1\n\n0.3 1 1\n9 1 1\n9 1 1\n2 1 1\n")
    assert ([gap for gap, *_ in samples], bad) == ([True, False, True, True, False, True], {})


def test_a_cut_first_line_does_not_fix_the_layout():
    samples, _ = parse(b"1,2\n0.1,1,2\n0.2,3,4\n0.3,5,6\n")
    assert samples[1:] == [(True, 0.2, [3, 4], None), (False, 0.3, [5, 6], None)]


def test_nothing_is_guessed():
    assert parse(b"5,6,1\n", task=NUMBERED)[0] == []
    assert parse(b"a,b,label\n5,6,1\n", task=NUMBERED)[0] == [(True, None, [5, 6], "1")]
    assert parse(b"0,5,6,1\n", task=NUMBERED)[0] == [(True, 0, [5, 6], "1")]
    samples, bad = parse(b"b,c\n1,2\n3,4\n")
    assert (samples, bad["in the header, no column is named for channel a"]) == ([], 2)


@given(
    st.lists(
        st.tuples(
            arrays(np.float32, (3, 2), elements=st.floats(-(2.0**100), 2.0**100, width=32)),
            st.sampled_from([None, "rest", "50% run"]),
            st.booleans(),
        ),
        max_size=5,
    ),
    st.booleans(),
)
def test_formatted_lines_parse_back(parts, timed):
    blocks = [
        Block(samples, 1.7e9 + (3 * index + np.arange(3)) / 10 if timed else None, label, gap or not index)
        for index, (samples, label, gap) in enumerate(parts)
    ]
    assert parse(*map(format_lines, blocks)) == (rows(blocks), {})


FRAGMENTS = [b"1,2\n", b"0.1 3 4\n", b"5,6,rest\n", b"\n", b"\r", b",", b"7", b"nan", b"\xc3", b"b a\n", b"#"]


@given(
    st.lists(st.sampled_from([*FRAGMENTS, format_header(TASK, timed=True)]), max_size=40), st.integers(1, 9)
)
def test_the_pieces_do_not_matter(fragments, size):
    text = b"".join(fragments)
    assert parse(*(text[start : start + size] for start in range(0, len(text), size))) == parse(text)


@pytest.mark.parametrize("form", ["{1},{2}", "{0} {1} {2}", "{0},{1},{2},rest\r", "{0}\t{1}\t{2}\twave"])
@pytest.mark.parametrize("odd", ["", "1", "9,nan,1", "99 1 2", "1,2,clap", "# note", "b,a,time"])
def test_large_pieces_read_like_single_lines(form, odd):
    values = np.random.default_rng(0).normal(size=(1700, 2))
    lines = [form.format(row / 10, *pair) + "\n" for row, pair in enumerate(values)]
    lines.insert(1100, odd + "\n")
    assert parse("".join(lines).encode()) == parse(*map(str.encode, lines))


@pytest.mark.parametrize("bout", [1, 31, 33, 300])
def test_changes_of_label_in_a_large_piece_fall_on_their_lines(bout):
    labels = ["rest", "wave", "unrest", ""]
    lines = [f"{row / 10},{row},1,{labels[row // bout % 4]}\n".encode() for row in range(1300)]
    assert parse(b"".join(lines)) == parse(*lines)
