import re

import pytest

from coordinator.recipe import Recipe
from replay.task import load_task
from sparsefleet.errors import UsageError
from sparsefleet.recipes import load_recipe, parse_overrides, shipped
from tests.conftest import ROOT


@pytest.mark.parametrize("name", shipped())
def test_shipped_recipe_is_strict_and_documented(name):
    for task in ("uci-har", "gas"):
        assert load_recipe(name, load_task(task), {}).split == "strict"
    assert f"`{name}`" in (ROOT / "docs/recipes.md").read_text()


def test_every_key_is_documented():
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/recipes.md").read_text()))
    assert set(Recipe.__struct_fields__) <= documented


def test_settings_beat_the_task_table_which_beats_the_recipe():
    har, wisdm = load_task("uci-har"), load_task("wisdm")
    assert [load_recipe("ca-afp", task, {}).fine_tune_epochs for task in (har, wisdm)] == [25, 3]
    assert load_recipe("ca-afp", har, {"fine_tune_epochs": 7}).fine_tune_epochs == 7
    assert load_recipe("fedavg", load_task("gas"), {}) == load_recipe("fedavg-mlp", None, {})


def test_values_as_people_type_them():
    typed = ["rounds = 5", "validation=True", "split=paper", "sparsity=.5", "learning_rate=1e-2", "penalty=1"]
    typed += ["candidates=previous, anchor", "score_weights=[1,0,0]", "options.trim=2"]
    recipe = load_recipe("ca-afp", None, parse_overrides(typed))
    assert (recipe.rounds, recipe.validation, recipe.split, recipe.sparsity) == (5, True, "paper", 0.5)
    assert (recipe.learning_rate, recipe.penalty, recipe.options) == (0.01, 1.0, {"trim": 2})
    assert (recipe.candidates, recipe.score_weights) == (("previous", "anchor"), (1, 0, 0))


def test_own_recipe_as_windows_saves_it_with_paths_relative_to_it(tmp_path):
    (tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfrounds = 4\r\nmodel = "net.py:build"\r\n')
    recipe = load_recipe(str(tmp_path / "mine.toml"), None, {})
    assert (recipe.rounds, recipe.model) == (4, f"{tmp_path}/net.py:build")
    assert recipe.sparsity == load_recipe("default", None, {}).sparsity


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round = 3", "unknown recipe key 'round'.*did you mean rounds"),
        ("[tasks.wisdm]\nepoch = 3", "unknown recipe key 'epoch'"),
        ("rounds = -1", "rounds = -1"),
        ("learning_rate = nan", "learning_rate = nan"),
        ('split = "random"', "choose from strict, paper"),
        ("rounds = ", "not valid TOML"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "fedavg"\nsparsity = 0.5', 'need strategy = "ca-afp"'),
        ("secure_aggregation = true\ncohort = 2", "at least `secure_minimum`"),
        ("", "is empty"),
        ("wait_limit = inf", "wait_limit = inf"),
        ("[tasks.synthetic]\nseed = 7", "decides the data"),
        ("format = 2", "has format 2"),
    ],
)
def test_bad_recipe_names_the_cause(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_recipe(str(tmp_path / "mine.toml"), None, {})
