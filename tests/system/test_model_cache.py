"""Compiled networks that are kept between runs."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from coordinator.recipe import Recipe
from replay.builtin_tasks import SYNTHETIC, UCI_HAR
from sparsefleet import model_cache, software
from sparsefleet.starting_model import new_model

TINY = {"model": "mlp", "width": 2}


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda: list(tmp_path.glob("sparsefleet/models/*"))


def test_a_kept_model_is_the_compiled_one_and_a_damaged_one_is_replaced(kept, monkeypatch):
    first = new_model(Recipe(**TINY), SYNTHETIC).to_bytes()
    with monkeypatch.context() as patch:
        patch.delattr("export.host.compiler.compile_module")
        assert new_model(Recipe(**TINY), SYNTHETIC).to_bytes() == first
    (path,) = kept()
    path.write_bytes(first[:-20] + bytes(20))
    assert new_model(Recipe(**TINY), SYNTHETIC).to_bytes() == first == path.read_bytes()


def test_whatever_decides_the_model_has_an_entry_of_its_own(kept, monkeypatch):
    changes = [{}, {"seed": 1}, {"width": 3}, {"model": "small-cnn"}]
    models = [new_model(Recipe(**TINY | change), SYNTHETIC) for change in changes]
    models.append(new_model(Recipe(**TINY), UCI_HAR))
    assert len({model.sha256 for model in models}) == len(kept()) == 5
    monkeypatch.setattr(software, "installed", lambda *_: {"torch": "another"})
    new_model(Recipe(**TINY), SYNTHETIC)
    assert len(kept()) == 6
    monkeypatch.setattr(model_cache, "_MOST_MODELS", 2)
    new_model(Recipe(**TINY, seed=2), SYNTHETIC)
    assert len(kept()) == 2


def test_a_users_model_is_not_kept_and_a_cache_that_cannot_be_written_is_done_without(kept, tmp_path):
    (tmp_path / "own.py").write_text("from export.host.models import mlp")
    own = new_model(Recipe(model=f"{tmp_path}/own.py:mlp", width=2), SYNTHETIC)
    assert not kept()
    (tmp_path / "sparsefleet").write_text("")
    assert new_model(Recipe(**TINY), SYNTHETIC).sha256 == own.sha256


def test_a_user_with_no_home_does_without(monkeypatch):
    expected = new_model(Recipe(**TINY), SYNTHETIC).sha256
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(Path, "home", Mock(side_effect=RuntimeError("Could not determine home directory.")))
    assert new_model(Recipe(**TINY), SYNTHETIC).sha256 == expected
