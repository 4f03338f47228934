import csv
import os
import signal
import statistics

import psutil
import pytest

import sparsefleet
from sparsefleet.commands.reproduce import parse_sweeps
from sparsefleet.errors import UsageError
from sparsefleet.recipes import load_recipe, shipped
from sparsefleet.reproduce import sweeping
from sparsefleet.reproduce.jobs import run_job
from sparsefleet.reproduce.papers import load_paper
from sparsefleet.reproduce.table import _markdown_cell
from tests.support.brokers import wait_for
from tests.support.runs import report_of

QUICK = {"data": ["support-shift"], "settings": {"rounds": 1, "epochs": 1}}


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(sweeping, "run_jobs", lambda jobs, *_: enumerate(map(run_job, jobs)))


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_command_tabulates_its_runs_and_names_those_that_failed(sparsefleet):
    (sparsefleet.folder / "=a|b.toml").write_text('extends = "fedavg-mlp"\nrounds = 1')
    command = ["reproduce", "--data", "support-shift", "--recipes", "=a|b.toml", "--seeds", 1, 2, "--jobs", 1]
    output = sparsefleet(*command, "--sweep", "model=mlp,paper-cnn", "--out", "out", status=1)
    assert "4/4" in output and output.count("Not in the table") == 2
    out = sparsefleet.folder / "out"
    reports = [report_of(out / run["folder"]) for run in read_csv(out / "runs.csv")]
    assert [report["recipe"]["seed"] for report in reports] == [1, 2]
    (row,) = read_csv(out / "table.csv")
    assert (row["recipe"], row["model"], row["seeds"]) == ("'=a|b.toml", "mlp", "2")
    assert float(row["accuracy"]) == pytest.approx(
        statistics.fmean(one["accuracy"]["mean"] for one in reports)
    )
    assert "=a\\|b.toml" in (out / "table.md").read_text() in output
    assert (out / "table.md").read_text().count("model=paper-cnn seed=") == 2


def test_fault_in_a_users_strategy_fails_only_its_own_run(tmp_path, in_this_process):
    (tmp_path / "mine.py").write_text(
        "import sparsefleet\nclass Mine(sparsefleet.Strategy):\n async def round(self, state, number): {}[7]"
    )
    vary = {"strategy": [f"{tmp_path}/mine.py:Mine", "fedavg"]}
    table = sparsefleet.sweep(tmp_path / "out", recipes=["fedavg-mlp"], vary=vary, **QUICK)
    assert len(table.runs) == 1 and [why for _, why in table.failures] == ["KeyError: 7"]


def test_run_is_not_reused_once_the_run_that_it_starts_from_has_changed(tmp_path, in_this_process):
    def digest_after(rounds):
        first = {"recipe": "fedavg-mlp", "link": "memory", "resume": True}
        settings = {"rounds": rounds, "epochs": 1}
        sparsefleet.simulate("support-shift", tmp_path / "first", settings=settings, **first)
        later = QUICK | {"settings": QUICK["settings"] | {"init": str(tmp_path / "first")}}
        return sparsefleet.sweep(tmp_path / "out", recipes=["fedavg-mlp"], **later).runs[0][1].model_sha256

    assert digest_after(1) != digest_after(2)


def test_finished_runs_are_reused_but_never_for_a_changed_recipe(tmp_path, in_this_process):
    def runs(text=None, **options):
        if text:
            (tmp_path / "mine.toml").write_text(f'extends = "fedavg-mlp"\n{text}')
        table = sparsefleet.sweep(tmp_path / "out", recipes=[tmp_path / "mine.toml"], **QUICK, **options)
        return [report.run for _, report in table.runs]

    first = runs("batch = 64", seeds=[1])
    more = runs(seeds=[1, 2, 1])
    assert more[:1] == first and len(more) == 2
    assert runs(seeds=[1], devices=3) != first
    assert runs("batch = 32", seeds=[1]) != first


@pytest.mark.long
def test_published_figure_stands_only_beside_its_own_settings(tmp_path, real_data, in_this_process):
    options = {
        "data": [real_data("gas-drift.zip")],
        "tasks": ["gas"],
        "recipes": ["fedavg-mlp"],
        "seeds": [11],
    }
    table = sparsefleet.sweep(tmp_path, paper="covfedavg", vary={"rounds": [20, 1]}, **options)
    assert [row["macro balanced, published"] for row in table.rows] == [88.88, None]


@pytest.mark.parametrize("name", ["covfedavg", "ca-afp"])
def test_papers_name_only_shipped_recipes_and_their_own_tasks(name):
    paper = load_paper(name)
    assert set(paper.recipes) <= set(shipped())
    for figures in paper.figures:
        for recipe, by_task in figures.by_recipe.items():
            load_recipe(recipe, None, paper.settings | figures.settings)
            assert recipe in paper.recipes and by_task.keys() <= paper.data_of_task.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paper": "fedavg"}, "the papers are ca-afp and covfedavg"),
        ({}, "name a paper"),
        ({"paper": "covfedavg", "data": ["support-shift"], "tasks": ["gas"]}, "lacks its data"),
        (QUICK | {"vary": {"epoch": [1]}}, "did you mean epochs"),
        (QUICK | {"vary": {"batch": [1, -1]}}, "batch = -1"),
        (QUICK | {"vary": {"devices": ["many"]}}, "whole numbers"),
    ],
)
def test_mistakes_show_before_any_run(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        sparsefleet.sweep(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_names_stay_text_in_markdown():
    assert _markdown_cell("_a_ ~b~ &lt; hold_out") == r"\_a\_ \~b\~ \&lt; hold_out"


def test_sweeps_as_people_type_them():
    typed = ["clusters=1, 3", "score_weights=[1,0,0], [0, .5, .5]", "split=paper", "clusters=5"]
    assert parse_sweeps(typed) == {
        "clusters": [1, 3, 5],
        "score_weights": [[1, 0, 0], [0, 0.5, 0.5]],
        "split": ["paper"],
    }


@pytest.mark.long
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopped_sweep_leaves_no_worker_and_goes_on_to_the_same_table(sparsefleet, stop):
    command = ["reproduce", "covfedavg", "--data", "support-shift", "--recipes", "scaffold", "--jobs", 2]
    running = sparsefleet.start(*command, "--out", "stopped")
    running.wait_for_output("1/5")
    workers = psutil.Process(running.process.pid).children()
    os.kill(running.process.pid, stop)
    running.finish(130 if stop == signal.SIGINT else -stop)

    def are_gone():
        return all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in workers)

    assert len(workers) == 2
    wait_for(are_gone, "the workers to end", 20)
    scores = []
    for out in ("stopped", "whole"):
        sparsefleet(*command, "--out", out)
        scores.append([run["accuracy"] for run in read_csv(sparsefleet.folder / out / "runs.csv")])
    assert scores[0] == scores[1] and len(scores[0]) == 5
