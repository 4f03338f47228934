"""Where an import finds labels and people, and what it writes."""

import re

import numpy as np
import pytest

from replay.csv_import.importer import read_recording
from replay.errors import DataError
from replay.sources import load_dataset, load_device_shard
from tests.replay.builders import write
from tests.replay.recordings import ACC, UNLABELLED_TEXT, VALUES, imported, recording, stretches

EVERYONE = [("ann", "sit", 200), ("ann", "walk", 200), ("bo", "sit", 200), ("bo", "walk", 200)]


def grid(form, labels=("sit", "walk")):
    return {form.format(person, label): UNLABELLED_TEXT for person in ("ann", "bo") for label in labels}


@pytest.mark.parametrize("task", [None, ACC])
@pytest.mark.parametrize(
    "form", ["{}/{}.csv", "{1}/{0}.csv", "{}_{}.csv", "{1}-{0}.CSV", "{}/{}_2.csv", "{}/{}/imu.csv"]
)
def test_paths_name_people_and_labels(form, task, tmp_path):
    assert stretches(imported(tmp_path, grid(form) | {"README.txt": "notes"}, task)) == EVERYONE


def test_people_who_take_turns_in_one_file_keep_their_own_rows(tmp_path):
    header, *rows = recording().splitlines()
    turns = [f"{row},{name}" for n, row in enumerate(rows) for name in ("cy", "Bo" if n % 2 else "bo")]
    damaged = "4.5,,,,sit,ann"  # her only row
    shards = imported(tmp_path, "\n".join([f"{header},person", damaged, *turns])).shards
    assert [shard.name.lower() for shard in shards] == ["bo", "cy"]
    for shard in shards:
        np.testing.assert_array_equal(shard.samples, VALUES.astype(np.float32))


def test_a_file_per_activity_is_one_person(tmp_path):
    files = dict.fromkeys(["walk_1.csv", "walk_2.csv", "walk_upstairs.csv"], UNLABELLED_TEXT)
    assert stretches(imported(tmp_path, files)) == [("study", "walk", 200)] * 2 + [
        ("study", "walk_upstairs", 200)
    ]


@pytest.mark.parametrize(
    ("form", "options"),
    [("{}/{}.csv", {"label_from": "file"}), ("{}_{}.csv", {"pattern": "{person}_{label}"})],
)
def test_an_unclear_path_needs_an_option(form, options, tmp_path):
    files = grid(form, ("drill", "saw"))
    with pytest.raises(DataError, match=r"--label-from.*--pattern"):
        imported(tmp_path, files)
    assert stretches(imported(tmp_path, files, **options))[1:3] == [("ann", "saw", 200), ("bo", "drill", 200)]


def test_interleaved_people_with_any_names(tmp_path):
    text = recording("user,time,x,y,z,label", "José M,{t},{x},{y},{z},None\n../李,{t},{x},{y},{z},1.0")
    (first, *_), (second, *_) = found = stretches(imported(tmp_path, text))
    assert [rest for _, *rest in found] == [["None", 200], ["1", 200]]
    assert first == "Jose-M"
    assert re.fullmatch(r"p-[0-9a-f]{8}", second)


@pytest.mark.parametrize(
    ("time", "spans"),
    [
        ("{t}", "start,end,label\n0,1,walk\n2,4,sit"),
        ("{t}", "Activity;From;To;File\nwalk;0;1,0;ann.csv\nsit;2;4;ANN\nsit;0;9;bo.csv"),
        ("{t}", "start,end,label\n0:00:00,0:00:01,walk\n0:00:02,0:00:04,sit"),
        ("{ms}", "start,end,label\n0,1000,walk\n2000,4000,sit"),
        ("{ms}", "start,end,label\n0,1,walk\n2,4,sit"),
        ("170000000{ms:04}", "start,end,label\n0,1,walk\n2,4,sit"),
        ("170000000{ms:04}", "start,end,label\n1700000000,1700000001,walk\n1700000002,1700000004,sit"),
        ("2026-03-04 09:00:{t:05.2f}", "start,end,label\n09:00:00,09:00:01,walk\n09:00:02,09:00:04,sit"),
    ],
)
def test_spans(time, spans, tmp_path):
    write(tmp_path / "spans.csv", spans.encode())
    dataset = imported(tmp_path, recording("time,x,y,z", time + ",{x},{y},{z}"), spans=tmp_path / "spans.csv")
    assert stretches(dataset) == [("ann", "walk", 50), ("ann", "sit", 100)]
    assert dataset.dropped == {"no label": 50}
    np.testing.assert_allclose(dataset.shards[0].samples[50:], VALUES[100:], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "spans", "message"),
    [
        (UNLABELLED_TEXT, "0,2,walk\n1,4,sit", "line 3 of .* overlaps"),
        (UNLABELLED_TEXT, "0,2,walk\n4,3,sit", "line 3 needs a start"),
        (UNLABELLED_TEXT, "10,20,walk", "no span covers"),
        (UNLABELLED_TEXT, "2026-03-04 09:00:00,2026-03-04 09:00:02,walk", "cannot be compared"),
        (recording(rows=range(50, 200)), "1,2,walk\n2,3,sit", "--spans-from"),
        (dict.fromkeys(["a.csv", "b.csv"], UNLABELLED_TEXT), "0,2,walk", "add a file column"),
    ],
    ids=range(6),
)
def test_unclear_spans(text, spans, message, tmp_path):
    write(tmp_path / "spans.csv", f"start,end,label\n{spans}\n".encode())
    with pytest.raises(DataError, match=message):
        imported(tmp_path, text, spans=tmp_path / "spans.csv")


def test_a_recording_for_replay_needs_no_labels(tmp_path):
    write(tmp_path / "day one.csv", UNLABELLED_TEXT.encode())
    shard = read_recording(tmp_path / "day one.csv", ACC)
    assert [(part.label, part.length) for part in shard.segments] == [("", 200)]
    np.testing.assert_allclose(shard.samples, VALUES, rtol=1e-6)


def test_the_command_adds_people_and_overwrites_nothing(tmp_path, data_command):
    ann = write(tmp_path / "csv/ann.csv", recording(rows=[*range(60), *range(80, 200)]).encode())
    bo = write(tmp_path / "csv/bo.csv", recording(scale=1 / 9.80665).upper().encode())
    out = tmp_path / "out"
    for path in (ann, tmp_path / "csv"):
        with pytest.raises(DataError, match="sparsefleet data import"):
            load_dataset(str(path))
    assert "column 'time', in s" in data_command("import", ann, "--out", out)
    assert "in g by the size of gravity, converted to m/s^2" in data_command("import", bo, "--out", out)
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert {path.name for path in before} == {"task.toml", "ann.shard", "bo.shard"}
    for extra, message in (((), "already has bo.shard"), (("--task", "wisdm"), "different task.toml")):
        with pytest.raises(DataError, match=message):
            data_command("import", bo, "--out", out, *extra)
    assert {path: path.read_bytes() for path in out.iterdir()} == before

    assert len(load_device_shard(str(out / "bo.shard"), "pi").samples) == 200
    info = data_command("info", out)
    for line in (
        "Minutes:  sit 0.05, walk 0.07",
        "Rate:     50.00 Hz as recorded",
        "Gaps:     1, 0.4 s in all",
    ):
        assert line in info
