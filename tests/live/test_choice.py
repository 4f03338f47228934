"""Which model is live: the judge, the user's commands, and damaged files."""

import logging
from dataclasses import replace

import msgspec
import pytest

from edge_client import checked_files
from edge_client.live import choice
from edge_client.live.judge import consider
from edge_client.state import StateFolder
from learn.errors import LearnError
from replay.splits import Windows, split
from tests.live.conftest import id_of


@pytest.fixture
def empty(tmp_path):
    state = StateFolder(tmp_path)
    choice.settle(state)
    return state


@pytest.fixture
def offer(empty, shard):
    def offer(trained, windows=None):
        path = empty.keep(trained)
        consider(empty, path, windows or split(shard, shard.task, "strict", 42))
        return path

    return offer


def with_task(trained, **changes):
    return replace(trained, task=msgspec.structs.replace(trained.task, **changes))


def reason(state, path):
    return choice.read_choice(state).verdicts[path.name].reason


def test_only_a_model_that_is_no_worse_goes_live(empty, offer, good, bad):
    assert choice.live_file(empty) is None
    assert offer(bad) == choice.live_file(empty)
    better = offer(good)
    assert choice.live_file(empty) == better
    worse = empty.keep(replace(bad, run="cccccccc"))
    assert choice.live_file(empty) == better  # not yet judged
    offer(replace(bad, run="cccccccc"))
    assert choice.live_file(empty) == better
    assert f"for {id_of(good)}" in reason(empty, worse)
    assert offer(replace(good, run="dddddddd")) == choice.live_file(empty)


def test_labels_are_compared_by_name(empty, offer, good, shard):
    first = offer(good)
    # The same outputs under other names are wrong, although their positions are those of the first model.
    renamed = with_task(replace(good, run="cccccccc"), labels=good.task.labels[::-1])
    offer(renamed, split(shard, renamed.task, "strict", 42))
    assert choice.live_file(empty) == first


def test_model_for_other_windows_goes_live_and_one_that_cannot_be_tested_does_not(
    empty, offer, good, bad, shard
):
    first, windows = offer(bad), split(shard, shard.task, "strict", 42)
    untested = offer(good, replace(windows, test=Windows(windows.test.x[:0], windows.test.y[:0])))
    assert choice.live_file(empty) == first
    assert "no held-back windows" in reason(empty, untested)
    other = offer(with_task(replace(bad, run="cccccccc"), rate_hz=50.0))
    assert choice.live_file(empty) == other
    assert "not compared" in reason(empty, other)


def test_repeated_fine_tuning_neither_undoes_a_rollback_nor_slips_a_worse_model_in(empty, offer, good, bad):
    first, again = offer(good), replace(good, run="cccccccc")
    assert offer(again) == choice.live_file(empty)
    offer(replace(bad, run="cccccccc"))
    assert choice.live_file(empty) == first
    assert offer(again) == choice.live_file(empty)
    choice.roll_back(empty)
    offer(again)
    assert choice.live_file(empty) == first


def test_pin_outlasts_a_better_model(empty, offer, good, bad):
    first = offer(bad)
    choice.pin(empty, first)
    better = offer(good)
    assert choice.live_file(empty) == first
    with pytest.raises(LearnError, match="pinned"):
        choice.roll_back(empty)
    choice.unpin(empty)
    assert choice.live_file(empty) == better


def test_failure_to_judge_raises_nothing_and_changes_nothing(empty, offer, good, bad, shard, caplog):
    first, windows = offer(bad), split(shard, shard.task, "strict", 42)
    offer(good, replace(windows, test=Windows(windows.test.x[:, :5], windows.test.y)))
    assert choice.live_file(empty) == first
    assert "could not judge" in caplog.text


def test_damage_falls_back_with_a_warning(empty, offer, good, bad, caplog):
    first, second, _ = offer(bad), offer(good), offer(replace(bad, run="cccccccc"))
    caplog.set_level(logging.WARNING)
    record = choice.choice_files(empty)[0]
    record.write_bytes(record.read_bytes()[:-3])
    assert choice.live_file(empty) == second
    assert "choice is damaged" in caplog.text
    second.write_bytes(second.read_bytes()[:100])
    assert choice.live_file(empty) == first
    assert f"{second} is damaged" in caplog.text


def test_record_of_a_later_version_is_left_alone(empty, monkeypatch):
    record = choice.choice_files(empty)[0]
    with monkeypatch.context() as later:
        later.setattr(checked_files, "FORMAT_VERSION", 2)
        checked_files.write(record, {})
    before = record.read_bytes()
    with pytest.raises(LearnError, match="upgrade"):
        choice.unpin(empty)
    assert record.read_bytes() == before


def test_commands_list_roll_back_and_refuse(sparsefleet, state, good, bad):
    state.keep(bad)
    assert f"model 1 ({id_of(good)}) is live" in sparsefleet("model", "rollback", "--state", "state")
    first, second = sparsefleet("model", "list", "--state", "state").splitlines()[1:]
    assert first.split()[:5] == ["1", id_of(good), good.run, "synthetic", "live"]
    assert second.endswith("set aside  rolled back by the user")
    for words in (
        ["rollback", "--state", "state"],
        ["pin", "9", "--state", "state"],
        ["list", "--state", "no"],
    ):
        refusal = sparsefleet("model", *words, status=1)
        assert refusal.startswith("error: ")
        assert refusal.count("\n") == 1
