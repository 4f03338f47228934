import csv
import io
import re
import shutil
import sqlite3

import pytest

from sparsefleet.cli import main
from tests.support.runs import report_of, small_run

LAST_TRAIN = "WHERE exchange = (SELECT max(exchange) FROM ledger WHERE task = 'Train')"


def bump(column, *paths):
    changes = ", ".join(f"'{path}', ifnull(json_extract({column}, '{path}'), 0) + 4" for path in paths)
    return f"UPDATE ledger SET {column} = json_set({column}, {changes}) {LAST_TRAIN}"


@pytest.fixture(scope="module", params=["float32", "delta"])
def original(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("audit")
    small_run(folder, settings={"codec": request.param})
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_sound_ledger_passes(run, capsys):
    assert main(["audit", str(run)]) == 0
    assert "The ledger reconciles." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("corruption", "complaint"),
    [
        (bump("up", "$.values"), "but the formula has"),
        (bump("up", "$.items.weight_values"), "cannot take|the items add up to"),
        (bump("down", "$.skipped"), "but the formula has"),
        (bump("down", "$.items.control"), "the items add up to"),
        (bump("down", "$.items.control", "$.packets"), "the device counted"),
        (bump("traffic", "$[1][0]"), "the device counted"),
        (f"DELETE FROM ledger {LAST_TRAIN}", "missing from the ledger"),
        ("DELETE FROM ledger", "the ledger is empty"),
        ("UPDATE masks SET bits = x''", "but the formula has"),
        ("DELETE FROM masks", "which the run does not have"),
        (f"UPDATE ledger SET up = 'garbage' {LAST_TRAIN}", "cannot use"),
        (bump("up", "$.items.unheard_of"), "cannot be booked"),
        (f"UPDATE ledger SET round = 'one' {LAST_TRAIN}", "cannot use"),
        ("PRAGMA user_version = 99", "has format 99"),
    ],
)
def test_corrupted_ledger_fails_even_without_a_report(run, capsys, corruption, complaint):
    (run / "report.json").unlink()
    database = sqlite3.connect(run / "run.db")
    database.executescript(corruption)
    database.close()
    assert main(["audit", str(run)]) == 1
    assert re.search(complaint, capsys.readouterr().err)


def test_edited_report_fails(run, capsys):
    wire, path = report_of(run)["bytes"]["wire"], run / "report.json"
    path.write_text(path.read_text().replace(f'"wire": {wire}', f'"wire": {wire - 1}'))
    assert main(["audit", str(run)]) == 1
    assert "another bytes.wire" in capsys.readouterr().err


def test_truncated_store_fails_in_one_line(run, capsys):
    (run / "run.db").write_bytes((run / "run.db").read_bytes()[:9000])
    assert main(["audit", str(run)]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_rows_by_round_device_and_direction_add_up(run, capsys):
    assert main(["audit", str(run), "--by", "all"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert {row["direction"] for row in rows} == {"down", "up"}
    for column in ("wire", "formula", "weight_values"):
        assert sum(int(row[column]) for row in rows) == report_of(run)["bytes"][column]
