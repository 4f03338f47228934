"""A user's model or strategy, and the files around it."""

import sys

import pytest

from export.user_code import load_object
from sparsefleet.reproduce.jobs import Job
from sparsefleet.user_files import code_files
from tests.support.commands import sets

USED = {
    "net.py": "import secrets, sizes\nfrom parts.wide import build\ndef later():\n    from all_of import *\n",
    "sizes.py": "import net, loose.one, broken\n",
    "broken.py": "def (\n",
    "parts/__init__.py": "",
    "parts/wide.py": "from . import layers\nfrom ... import outside\n",
    "parts/layers.py": "",
    "loose/one.py": "",
    "all_of/any.py": "",
}
PRIVATE = ("secrets.py", "credentials.py", "parts/keys.py", "site/__init__.py", "../outside.py", ".env")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_what_is_imported_belongs_to_a_model(tmp_path):
    folder = tmp_path / "code"
    write(folder, USED | dict.fromkeys(PRIVATE, ""))
    assert code_files(f"{folder}/net.py:build") == sorted(folder / name for name in USED)


def test_a_sweep_runs_again_after_an_imported_file_changes(tmp_path):
    write(tmp_path, {"net.py": "import sizes\n", "sizes.py": ""})
    settings = {"model": f"{tmp_path}/net.py:build"}
    job = Job(out="", data="synthetic", task=None, recipe="fedavg", settings=settings, options={}, swept={})
    before = job.folder
    write(tmp_path, {"unrelated.py": ""})
    assert job.folder == before
    write(tmp_path, {"sizes.py": "HIDDEN = 2\n"})
    assert job.folder != before


def test_each_file_imports_its_own_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    net = "from own_size import A\nfrom own_parts.size import B\nboth = A + B\n"
    for name in "xy":
        files = {"own_size.py": f"A = {name!r}", "own_parts/size.py": f"B = {name!r}"}
        write(tmp_path / name, files | {"own_parts/__init__.py": "", "net.py": net})
    assert [load_object(f"{tmp_path / name}/net.py:both") for name in "xyx"] == ["xx", "yy", "xx"]


NOTING = """
from coordinator.strategies.fedavg import FedAvg
LOG = open("rounds.txt", "w")
class Noting(FedAvg):
    async def round(self, state, number):
        print(number, file=LOG)
        return await super().round(state, number)
"""


@pytest.mark.long
def test_a_file_that_a_strategy_leaves_open_is_written(sparsefleet, tmp_path):
    write(tmp_path, {"noting.py": NOTING})
    settings = sets(strategy="noting.py:Noting", rounds=2, width=4, epochs=1)
    run = ["--data", "synthetic", "--devices", 2, "--recipe", "fedavg", "--link", "memory", "--out", "run"]
    sparsefleet("simulate", *run, *settings)
    assert (tmp_path / "rounds.txt").read_text() == "1\n2\n"
