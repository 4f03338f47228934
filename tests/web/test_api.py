"""The API of a finished run agrees with its report, and takes any input."""

import csv
import io

import hypothesis
import pytest
import schemathesis
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

import sparsefleet
from coordinator.monitoring import reader
from coordinator.monitoring.tables import TABLE_NAMES
from tests.support.brokers import wait_for
from tests.support.runs import entries_of, report_of, state_of
from tests.web.conftest import HOSTILE, serving


def items(api, name):
    return api.get(f"/api/{name}").json()["items"]


def test_bytes_are_those_of_the_report(api, finished):
    expected, run, ledger = report_of(finished)["bytes"], api.get("/api/run").json(), items(api, "ledger")
    assert (run["measured_bytes"], run["formula_bytes"]) == (expected["wire"], expected["formula_extended"])
    assert {line["item"]: line["measured"] for line in ledger} == expected["items"]
    assert sum(one["bytes_down"] + one["bytes_up"] for one in items(api, "devices")) == expected["wire"]
    assert sum(one["formula_bytes"] for one in items(api, "rounds")) == expected["formula_extended"]
    assert 0 < expected["items"]["monitoring"] < 0.005 * expected["wire"]


def test_scores_and_layers_are_those_of_the_run(api, finished):
    report, run = report_of(finished), api.get("/api/run").json()
    assert (run["state"], run["result"]["confusion"]) == ("finished", report["accuracy"]["confusion"])
    assert (
        report["devices"][run["result"]["accuracy"]["worst_device"]]["accuracy"]
        == report["accuracy"]["worst"]
    )
    assert {
        one["name"]: (one["cluster"], one["accuracy"], one["state"]) for one in items(api, "devices")
    } == {name: (own["cluster"], own["accuracy"], "finished") for name, own in report["devices"].items()}
    for cluster, model in zip(items(api, "models"), state_of(finished).models, strict=True):
        assert sum(layer["sparsity"] * layer["weights"] for layer in cluster["layers"]) == pytest.approx(
            (~model.mask.keep).sum()
        )
    scores = [
        100 * e.vitals.correct / e.vitals.tested for e in entries_of(finished) if e.round == 5 and e.vitals
    ]
    last = items(api, "rounds")[-1]
    assert last["accuracy"]["mean"] == pytest.approx(sum(scores) / len(scores))
    assert last["accuracy"]["worst"] == pytest.approx(min(scores))
    assert any(own["candidates"] and own["chosen"] in own["candidates"] for own in last["clusters"])


def test_reading_in_parts_gives_the_same_picture(finished, monkeypatch):
    whole = reader.RunReader(finished).whole()
    monkeypatch.setattr(reader, "_ENTRIES_AT_ONCE", 7)
    assert 0 < reader.RunReader(finished).look().run.catching_up < 1
    assert reader.RunReader(finished).whole() == whole


def test_lists_are_paged(api):
    page = api.get("/api/rounds?offset=1&limit=2").json()
    assert (page["total"], [one["round"] for one in page["items"]]) == (5, [2, 3])
    assert api.get("/api/rounds?offset=99").json()["items"] == []
    assert api.get("/api/devices?limit=1001").status_code == 422


def test_a_download_is_the_exported_file(api, finished, tmp_path):
    name = items(api, "models")[0]["model"]
    sparsefleet.export(finished, tmp_path)
    int8 = api.get(f"/api/models/{name}?precision=int8")
    assert int8.content == (tmp_path / f"{name}.int8.onnx").read_bytes()
    assert f'"{name}.int8.onnx"' in int8.headers["content-disposition"]
    assert api.get(f"/api/models/{name}").content == (tmp_path / f"{name}.onnx").read_bytes()
    assert api.get("/api/models/..%2Frun.db").status_code == api.get("/api/models/none").status_code == 404


def test_text_stays_text_and_a_lost_store_is_told(hostile):
    with serving(hostile) as client:
        families = {one.name: one for one in text_string_to_metric_families(client.get("/metrics").text)}
        assert {sample.labels["board"] for sample in families["sparsefleet_device_up"].samples} == {HOSTILE}
        assert families["sparsefleet_rounds_completed"].samples[0].value == 5
        tables = {
            name: list(csv.DictReader(io.StringIO(client.get(f"/api/tables/{name}.csv").text)))
            for name in TABLE_NAMES
        }
        assert all(tables.values())
        assert {row["board"] for row in tables["devices"]} == {f"'{HOSTILE}"}
        assert f"'{HOSTILE}" in {row["last_error"] for row in tables["devices"]}
        assert tables["confusion"][0]["true"].startswith("'=")

        (hostile / "run.db").unlink()
        wait_for(lambda: client.get("/healthz").status_code == 503, "the loss to be noticed")
        assert "holds no run" in client.get("/api/run").json()["error"]


@pytest.mark.parametrize("examples", [2, pytest.param(150, marks=pytest.mark.long)])
def test_schemathesis_finds_no_fault(api, examples):
    schema = schemathesis.openapi.from_dict(api.get("/openapi.json").json())
    wanted = [
        not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    # The stream of events never ends, and takes no input.
    operations = [found.ok() for found in schema.exclude(path="/api/events").get_all_operations()]
    assert len(operations) == 11
    for operation in operations:
        modes = [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
        takes_input = bool(operation.query or operation.path_parameters)

        @hypothesis.settings(max_examples=examples, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(hypothesis.strategies.one_of(modes if takes_input else modes[:1]))
        def call(case):
            case.call_and_validate(base_url=str(api.base_url), headers=api.bearer, checks=wanted)

        call()
