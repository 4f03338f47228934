"""The report's files and frames. test_browser.py opens its page."""

import json
import re
import shutil

import numpy
import pandas
import pytest

import sparsefleet
from coordinator.errors import RunError
from sparsefleet.errors import UsageError
from tests.support.runs import report_of
from tests.web.conftest import HOSTILE


def test_the_page_records_the_run(hostile):
    assert sparsefleet.report(hostile) == [hostile / "report.html"]
    stored = re.search('type="application/json">(.*?)</script>', (hostile / "report.html").read_text())[1]
    (picture,) = json.loads(stored)["pictures"]
    assert (picture["run"]["data"], picture["run"]["recipe"]) == (HOSTILE, report_of(hostile)["recipe"])
    assert picture["run"]["versions"]["numpy"] == numpy.__version__


def test_frames_and_files_hold_the_same_tables(finished, tmp_path):
    twin = shutil.copytree(finished, tmp_path / "other" / finished.name)
    sparsefleet.report(finished, twin, out=tmp_path / "new/page.html", csv=tmp_path / "tables")
    frames = sparsefleet.tables(finished, twin)
    assert frames["ledger"].groupby("run").measured.sum().to_dict() == dict.fromkeys(
        [f"{finished.parent.name}/finished", "other/finished"], report_of(finished)["bytes"]["wire"]
    )
    for name, frame in frames.items():
        read = pandas.read_csv(tmp_path / "tables" / f"{name}.csv")
        assert (list(read), len(read)) == (list(frame), len(frame))
        numbers = frame.select_dtypes("number")
        pandas.testing.assert_frame_equal(read[list(numbers)], numbers, check_dtype=False, atol=1e-6)


def test_only_an_earlier_report_is_replaced(finished, tmp_path):
    out, mine = tmp_path / "page.html", tmp_path / "devices.csv"
    mine.write_text("my boards")
    with pytest.raises(UsageError, match="--overwrite"):
        sparsefleet.report(finished, out=out, csv=tmp_path)
    assert (mine.read_text(), out.exists()) == ("my boards", False)
    assert sparsefleet.report(finished, out=out, csv=tmp_path, overwrite=True) == sparsefleet.report(
        finished, out=out, csv=tmp_path
    )
    mine.write_bytes(annotated := mine.read_bytes().replace(b"\r\n", b",my notes\r\n"))
    with pytest.raises(UsageError, match="--overwrite"):
        sparsefleet.report(finished, out=out, csv=tmp_path)
    with pytest.raises(UsageError, match=r"must end in \.html"):
        sparsefleet.report(finished, out=mine, overwrite=True)
    assert mine.read_bytes() == annotated
    with pytest.raises(UsageError, match="twice"):
        sparsefleet.report(finished, finished)
    with pytest.raises(RunError, match="holds no run"):
        sparsefleet.report(tmp_path)
