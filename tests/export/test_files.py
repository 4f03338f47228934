"""Exported files against torch, in stock runtimes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

from export.board.files import export_model
from export.board.runtime import Classifier
from export.errors import ModelError
from tests.conftest import find_python
from tests.export.exported import FLOAT_TOLERANCE, INT8_TOLERANCE, MODULES, case_of, paper_case

FORMATS = ["onnx", "tflite"]
METADATA = {"labels": ["sit", "läuft", "walk"], "task": {"rate_hz": 20.0}, "run": "17"}
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def case():
    return paper_case()


@pytest.mark.parametrize("name", MODULES)
def test_every_layer_in_both_formats_and_precisions(name):
    case = case_of(MODULES[name]())
    for format in FORMATS:
        for int8, tolerance in ((False, FLOAT_TOLERANCE), (True, INT8_TOLERANCE)):
            found = Classifier.from_bytes(case.file(format, int8)).predict(case.windows)
            np.testing.assert_allclose(
                found, case.expected, rtol=0, atol=tolerance, err_msg=f"{format} {int8=}"
            )


@pytest.mark.parametrize(("int8", "tolerance"), [(False, FLOAT_TOLERANCE), (True, INT8_TOLERANCE)])
def test_stock_runtimes_need_no_code_of_ours(case, int8, tolerance):
    data = case.file("onnx", int8, METADATA)
    onnx.checker.check_model(data, full_check=True)
    session = onnxruntime.InferenceSession(data)
    assert session.get_inputs()[0].shape == ["batch", 16, 3]
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == METADATA["labels"]
    np.testing.assert_allclose(session.run(None, {"windows": case.windows})[0], case.expected, atol=tolerance)

    run = Interpreter(model_content=case.file("tflite", int8)).get_signature_runner()
    np.testing.assert_allclose(run(windows=case.windows)["probabilities"], case.expected, atol=tolerance)


def test_int8_files_are_small_and_really_compute_in_int8(tmp_path):
    case = paper_case(128, 9, 64)
    for format in FORMATS:
        assert len(case.file(format)) < 4 * len(case.model.weights) + 3000
        assert len(case.file(format, int8=True)) < 0.28 * len(case.file(format))

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(case.file("onnx", int8=True), options)
    operators = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert (operators.count("QLinearConv"), operators.count("QGemm")) == (2, 1)


@pytest.mark.parametrize("format", FORMATS)
def test_a_classifier_takes_any_batch_and_tells_what_it_is(case, format, tmp_path):
    (tmp_path / "model").write_bytes(case.file(format, metadata=METADATA))
    classifier = Classifier.from_file(tmp_path / "model", threads=2)
    assert (classifier.format, classifier.window, classifier.channels) == (format, 16, 3)
    assert (classifier.metadata, classifier.labels) == (METADATA, METADATA["labels"])
    for rows in (np.arange(1), np.arange(150) % 9, np.arange(0), np.arange(1)):
        np.testing.assert_allclose(classifier.predict(case.windows[rows]), case.expected[rows], atol=1e-4)
    np.testing.assert_allclose(classifier.predict(case.windows[::-2]), case.expected[::-2], atol=1e-4)
    np.testing.assert_allclose(classifier.predict(case.windows.astype(float)), case.expected, atol=1e-4)
    first, second = (classifier.predict(case.windows[row : row + 1].astype(float)) for row in (0, 1))
    np.testing.assert_allclose(np.concatenate([first, second]), case.expected[:2], atol=1e-4)
    for wrong in (
        case.windows[:1, :1],
        case.windows[0],
        case.windows[:, :8],
        case.windows.transpose(0, 2, 1),
    ):
        with pytest.raises(ModelError, match=r"takes windows \[batch, 16, 3\]"):
            classifier.predict(wrong)
    np.testing.assert_allclose(classifier.predict(case.windows), case.expected, atol=1e-4)


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_file_gets_one_line(case, format, tmp_path):
    data = case.file(format)
    for damaged in (b"", b"labels\n", data[:20], data[: len(data) // 2]):
        (tmp_path / "model").write_bytes(damaged)
        with pytest.raises(ModelError, match=r"\A\S*model: .*cannot load.*\Z"):
            Classifier.from_file(tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "h5"}, "unknown format"),
        ({"metadata": {"labels": ["one"]}}, "3 classes"),
        ({"metadata": {"run": b"bytes"}}, "not JSON"),
        ({"ranges": np.zeros((4, 2))}, "no device has calibrated"),
        ({"ranges": np.ones((3, 2))}, "4 pairs"),
        ({"ranges": np.full((4, 2), np.nan)}, "finite"),
    ],
)
def test_bad_arguments_are_refused(case, options, message):
    with pytest.raises(ModelError, match=message):
        export_model(case.model, **{"format": "onnx", "metadata": {}} | options)


def test_a_board_needs_no_torch_to_export_and_no_onnxruntime_to_run_tflite(case, tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "tensorflow", "export.host", "onnxruntime"]))
from export.board.runtime import Classifier
del sys.modules["onnxruntime"]
from export.board.files import export_model
from learn.model import Model
data = export_model(Model.from_bytes(sys.stdin.buffer.read()), {}, format="tflite")
sys.modules.update(dict.fromkeys(["onnxruntime", "learn.onnx_engine"]))
print(Classifier.from_bytes(data).labels)
"""
    result = subprocess.run([sys.executable, "-c", script], input=case.model.to_bytes(), capture_output=True)
    assert result.stdout.strip() == b"['0', '1', '2']", result.stderr


_IN_OLD_RUNTIME = """
import sys, pathlib, numpy as np
from export.board.runtime import Classifier
for path in pathlib.Path(sys.argv[1]).glob("*.tflite"):
    classifier, windows = Classifier.from_file(path), np.load(path.with_suffix(".in.npy"))
    results = [classifier.predict(windows[:1]), classifier.predict(windows[1:])]
    np.save(path.with_suffix(".out.npy"), np.concatenate(results))
print(classifier.labels, *sorted({"tflite_runtime", "ai_edge_litert", "onnxruntime"} & set(sys.modules)))
"""


@pytest.mark.long
def test_tflite_runtime_2_14_in_an_environment_of_its_own(tmp_path):
    subprocess.run([find_python("3.11"), "-m", "venv", tmp_path / "env"], check=True)  # its last wheels
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "tflite-runtime==2.14.0", "numpy<2", "msgspec"], check=True
    )

    cases = {name: case_of(build()) for name, build in MODULES.items()}
    cases |= {"paper 200x3": paper_case(200, 3, 64), "paper 128x9": paper_case(128, 9, 64)}
    files = {}
    for name, case in cases.items():
        for int8 in (False, True):
            path = files[name, int8] = tmp_path / f"{len(files)}.tflite"
            path.write_bytes(case.file("tflite", int8, {"labels": ["a", "b", "c"]}))
            np.save(path.with_suffix(".in.npy"), case.windows)
    printed = subprocess.check_output([python, "-c", _IN_OLD_RUNTIME, tmp_path], cwd=ROOT, text=True)
    assert printed.strip() == "['a', 'b', 'c'] tflite_runtime"
    for (name, int8), path in files.items():
        found, tolerance = np.load(path.with_suffix(".out.npy")), INT8_TOLERANCE if int8 else FLOAT_TOLERANCE
        np.testing.assert_allclose(found, cases[name].expected, rtol=0, atol=tolerance, err_msg=name)
