import msgspec
import pytest

from replay.builtin_tasks import BUILTIN_TASKS
from replay.errors import DataError
from replay.task import Task, load_task, save_task
from tests.replay.builders import TASK, write

TEXT = """format = 1
name = "wrist"
channels = ["a", "b"]
units = ["g", "g"]
rate_hz = 10
window = 4
step = 2
labels = ["rest", "wave", "clap"]
"""


def test_builtin_shapes():
    assert {name: (load_task(name).window, len(load_task(name).channels)) for name in BUILTIN_TASKS} == {
        "uci-har": (128, 9),
        "uci-har-imu": (128, 6),
        "wisdm": (200, 3),
        "synthetic": (64, 3),
        "uci-har-features": (1, 561),
        "gas": (1, 128),
        "gas-future": (1, 128),
        "support-shift": (1, 6),
    }


@pytest.mark.parametrize("name", BUILTIN_TASKS)
def test_survives_a_file_and_builtins(name, tmp_path):
    task = load_task(name)
    save_task(task, tmp_path / "task.toml")
    assert load_task(str(tmp_path / "task.toml")) == task
    assert msgspec.convert(msgspec.to_builtins(task), Task) == task


def test_reads_a_file_saved_on_windows(tmp_path):
    assert load_task(write(tmp_path / "t.toml", TEXT.replace("\n", "\r\n").encode("utf-8-sig"))) == TASK


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "", "no `format` key"),
        ("format = 1", "format = 2", "has format 2"),
        ("step = 2", "step = 2\nstride = 2", "unknown field `stride`"),
        ("step = 2", "", "missing required field `step`"),
        ("step = 2", "step = 0", "`step` must be from 1"),
        ("step = 2", "step = 2\ntest_percent = 100", "under 100"),
        (
            "step = 2",
            'step = 2\ntest_subjects = ["p"]\nunused_subjects = ["p"]',
            "'p' is in the subject lists",
        ),
        ("window = 4", 'window = "4"', "window"),
        ("window = 4", "window 4", "not valid TOML.*line 6"),
        ("rate_hz = 10", "rate_hz = nan", "`rate_hz` must"),
        ("rate_hz = 10", "rate_hz = 0", "feature records"),
        ('"g", "g"', '"g"', "1 entries for 2 channels"),
        ('"clap"', '"wave"', "'wave' is in `labels` more than once"),
    ],
)
def test_refuses_a_bad_file(old, new, message, tmp_path):
    with pytest.raises(DataError, match=message):
        load_task(write(tmp_path / "t.toml", TEXT.replace(old, new).encode()))


def test_names_the_encoding_and_the_builtin_tasks(tmp_path):
    with pytest.raises(DataError, match="not UTF-8"):
        load_task(write(tmp_path / "t.toml", TEXT.encode("utf-16")))
    with pytest.raises(DataError, match="neither a file nor one of: uci-har"):
        load_task("ucihar")
