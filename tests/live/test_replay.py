"""`sparsefleet replay`, and the whole way from CSV files to it."""

import csv
import math
import shutil
import signal
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from edge_client.live.classifier import LoadedModel, StreamClassifier
from export.board.files import export_model
from replay.csv_import.importer import import_recordings
from replay.errors import DataError
from replay.origins import trained_origins
from replay.shard_folder import add_shards
from replay.sources import load_dataset
from replay.splits import split
from replay.stream_sources import Source, Training, select_streams
from replay.synthetic import generate
from sparsefleet import simulate
from sparsefleet.replaying import open_models, replay
from tests.live.conftest import id_of, lines_of, offline
from tests.support.commands import sets
from tests.support.runs import SMALL, report_of, state_of

WITHOUT_ONNXRUNTIME = (
    "import sys; sys.modules['onnxruntime'] = None; from sparsefleet.cli import main; exit(main())"
)


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_recording(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [b"%.2f,%s" % (number / 20, line) for number, line in enumerate(lines_of(samples).splitlines())]
    path.write_bytes(b"\n".join([b"time,ax (m/s^2),ay (m/s^2),az (m/s^2)", *rows]))


def test_from_csv_files_to_a_replay_in_both_runtimes(sparsefleet, tmp_path):
    for person, shard in zip(("ann", "bob"), generate(2, seed=1).shards, strict=True):
        for take, (segment, samples) in enumerate(shard.runs()):
            if segment.label in ("Walking", "Jogging", "Sitting"):
                write_recording(tmp_path / "study" / person / f"{segment.label}_{take:02}.csv", samples)
    sparsefleet("data", "import", "study", "--out", "shards")
    settings = sets(
        **SMALL | {"learning_rate": 0.01, "fine_tune_epochs": 0, "split": "strict", "scaling": "pooled"}
    )
    sparsefleet(
        "simulate", "--data", "shards", "--recipe", "fedavg", "--workers", 1, "--out", "run", *settings
    )
    for format in ("onnx", "tflite"):
        sparsefleet("export", "run", "--format", format, "--out", "models")
    summary = sparsefleet("replay", "models/shared.onnx", "--data", "study", "--speed", "max")
    lacking = [sys.executable, "-c", WITHOUT_ONNXRUNTIME]
    sparsefleet(
        "replay", "--model", "models/shared.tflite", "--data", "shards", "--speed", 0, program=lacking
    )

    onnx, tflite = rows_of(tmp_path / "predictions.csv"), rows_of(tmp_path / "predictions-2.csv")
    assert [(row["label"], row["truth"]) for row in onnx] == [(row["label"], row["truth"]) for row in tflite]
    right = {
        person: [row["label"] == row["truth"] for row in onnx if row["subject"] == person]
        for person in ("ann", "bob")
    }
    mean = sum(100 * sum(hits) / len(hits) for hits in right.values()) / 2
    assert mean == pytest.approx(report_of(tmp_path / "run")["accuracy"]["mean"], abs=0.01)
    assert mean > 60
    assert f"accuracy  {100 * sum(map(sum, right.values())) / len(onnx):.2f}% of {len(onnx)} " in summary

    # The split ran across a person's takes, so one of them does not show its test part.
    model = tmp_path / "models/shared.onnx"
    with pytest.raises(DataError, match=r"folder of shards.*--all"):
        replay(model, tmp_path / "study/ann/Walking_06.csv", speed=math.inf)

    # Files are known by their content, whatever their folder is called.
    shutil.copytree(tmp_path / "study/ann", tmp_path / "backup")
    for each in (model, tmp_path / "run/devices/ann", tmp_path / "run/devices/bob"):
        assert len(replay(each, tmp_path / "backup", speed=math.inf).rows) == len(right["ann"])
    write_recording(new := tmp_path / "study/ann/Walking_99.csv", generate(1, seed=5).shards[0].samples[:400])
    task = open_models(model).usual.task
    windows = (400 - task.window) // task.step + 1
    assert len(replay(model, new, speed=math.inf).rows) == windows
    assert len(replay(model, tmp_path / "study", speed=math.inf).rows) == len(onnx) + windows


def test_imported_subjects_get_their_clusters_model_however_they_were_dealt(tmp_path, caplog):
    people = ("ann", "bo", "cy", "di", "ed")
    for person, shard in zip(people, generate(5, seed=1).shards, strict=True):
        for label, start in (("walk", 0), ("sit", 1000)):
            write_recording(tmp_path / "study" / person / f"{label}.csv", shard.samples[start : start + 600])
    add_shards(import_recordings(tmp_path / "study").dataset, tmp_path / "shards")
    run, settings = tmp_path / "run", SMALL | {"rounds": 4, "clusters": 2, "sparsity": 0}
    simulate(str(tmp_path / "shards"), run, recipe="ca-afp", devices=4, settings=settings, link="memory")
    state = state_of(run)
    models = [
        state.models[state.cluster(device)].sha256[:12] for device in ("d01", "d02", "d03", "d04", "d01")
    ]
    assert len(set(models)) == 2
    for data in ("study", "shards"):
        rows = replay(run, tmp_path / data, speed=math.inf).rows
        assert {(row.subject, row.model) for row in rows} == set(zip(people, models, strict=True))
    write_recording(tmp_path / "dee.csv", shard.samples[2000:2200])
    with caplog.at_level("INFO", "sparsefleet.replay"):
        replay(run, tmp_path / "dee.csv", speed=math.inf)
    assert "largest cluster's stands in for dee" in caplog.text


def test_run_with_more_files_than_it_can_list_takes_none_for_unseen(shard, tmp_path):
    for take in range(4):
        write_recording(tmp_path / f"ann/walk_{take}.csv", shard.samples[400 * take : 400 * take + 400])
    (imported,) = import_recordings(tmp_path / "ann").dataset.shards
    full, cut = (
        Training(imported.task, "strict", 0, frozenset(trained_origins(imported, n))) for n in (5, 2)
    )
    sizes = [select_streams(Source(str(tmp_path / "ann")), each).streams[0].samples for each in (full, cut)]
    assert sizes[0] == sizes[1] < 400
    with pytest.raises(DataError, match="--all"):
        select_streams(Source(str(tmp_path / "ann/walk_0.csv")), cut)


@pytest.mark.parametrize(("name", "windows"), [("uci-har.zip", 1985), ("wisdm-partial.tar.gz", 1425)])
def test_published_set_gives_its_test_windows(real_data, name, windows):
    data = str(real_data(name))
    task = load_dataset(data).task
    # A stand-in for the runtime: what counts here is which windows reach it.
    ones = [1.0] * len(task.labels)
    runtime = SimpleNamespace(predict=lambda x: np.tile(ones, (len(x), 1)), bound_to=lambda x: ones.copy)
    classifier = StreamClassifier(LoadedModel("any", task, runtime))
    streams = select_streams(Source(data), Training(task, "strict", 0)).streams
    predictions = [each for stream in streams for block in stream.blocks for each in classifier.push(block)]
    assert sum(each.truth is not None for each in predictions) == len(predictions) == windows


def test_each_subject_gets_its_clusters_model_on_its_test_windows(run):
    replayed, state = replay(run, "synthetic", speed=math.inf), state_of(run)
    for shard in generate(3, seed=42).shards:
        rows = [row for row in replayed.rows if row.subject == shard.name]
        assert {row.model for row in rows} == {state.models[state.cluster(shard.name)].sha256[:12]}
        test = split(shard, shard.task, "strict", 42).test
        expected = open_models(run).of_device[shard.name].runtime.predict(test.x).max(axis=1)
        assert sorted(row.confidence for row in rows) == pytest.approx(sorted(expected), abs=1e-5)


def test_new_recording_is_replayed_whole(state, good, shard, tmp_path):
    write_recording(tmp_path / "monday.csv", shard.samples[:400])
    replayed = replay(state.folder, tmp_path / "monday.csv", speed=math.inf)
    assert [(row.label, row.confidence) for row in replayed.rows] == offline(good, shard.samples[:400])
    assert replayed.accuracy is None


def test_late_predictions_are_counted(state):
    # At this speed a window is due every 1.6 ms, and its reader takes longer than that.
    replayed = replay(state.folder, "synthetic", subject="s01", speed=1000, show=lambda row: time.sleep(0.01))
    assert replayed.missed_deadlines >= len(replayed.rows) - 2 > 10
    assert replayed.latency_ms(99) > replayed.latency_ms(50) > 10


def test_csv_keeps_formulas_as_text_and_replaces_no_file(good, shard, tmp_path):
    labels = tuple(f"=cmd({number})" for number in range(6))
    trained = replace(good, task=msgspec.structs.replace(good.task, labels=labels))
    model, data, out = tmp_path / "m.onnx", tmp_path / "monday.csv", tmp_path / "out.csv"
    model.write_bytes(export_model(trained.model, trained.metadata, format="onnx"))
    write_recording(data, shard.samples[:100])
    replay(model, data, out=out, speed=math.inf)
    assert [row["label"][:6] for row in rows_of(out)] == ["'=cmd("] * 2
    before = out.read_bytes()
    with pytest.raises(DataError, match="--overwrite"):
        replay(model, data, out=out, speed=math.inf)
    assert out.read_bytes() == before


def test_ctrl_c_still_gives_the_summary_and_the_file(sparsefleet, state, good, tmp_path):
    running = sparsefleet.start("replay", "state", "--data", "synthetic", "--all", "--speed", 8)
    running.wait_for_output("%")
    running.process.send_signal(signal.SIGINT)
    output, rows = running.finish(130), rows_of(tmp_path / "predictions.csv")
    assert f"windows   {len(rows)}," in output
    assert "p99" in output
    assert {row["model"] for row in rows} == {id_of(good)}


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--data", "synthetic"], "give one model"),
        (["state", "--data", "synthetic", "--subject", "zed"], "it has s01, s02"),
        ([__file__, "--data", "synthetic"], "no TFLite model"),
    ],
)
def test_mistake_gets_one_line_and_leaves_no_file(sparsefleet, state, tmp_path, words, problem):
    (line,) = sparsefleet("replay", *words, status=1).splitlines()
    assert problem in line
    assert not (tmp_path / "predictions.csv").exists()
