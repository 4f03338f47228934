import pytest

import sparsefleet
from sparsefleet.cluster import address
from sparsefleet.cluster.files import read_folder, write_folder
from sparsefleet.errors import UsageError
from tests.support.brokers import free_port


def starts(folder, ray):
    yield lambda: sparsefleet.simulate("synthetic", folder, ray=ray)
    yield lambda: sparsefleet.sweep(folder, data=["synthetic"], ray=ray)


@pytest.mark.parametrize(
    ("installed", "ray", "message"),
    [
        (False, "auto", r'pip install "\.\[ray\]"'),
        *(
            (True, wrong, "auto or the head's HOST:PORT")
            for wrong in ("", "local", ":6379", "ray://127.0.0.1:10001", "127.0.0.1:99999", "127.0.0.1:²")
        ),
        (True, "127.0.0.1:{port}", "cannot reach a Ray cluster"),
    ],
)
def test_a_mistake_shows_before_anything_is_written(tmp_path, monkeypatch, installed, ray, message):
    monkeypatch.setattr(address, "find_spec", lambda name: installed)
    for start in starts(tmp_path / "out", ray.format(port=free_port())):
        with pytest.raises(UsageError, match=message):
            start()
    assert not (tmp_path / "out").exists()


def test_changes_to_a_folder(tmp_path):
    write_folder(tmp_path, {"a/old": b"1", "b/kept": b"2"})
    write_folder(tmp_path, {"a/old": None, "b/new": b""})
    assert read_folder(tmp_path) == {"b/kept": b"2", "b/new": b""}
    assert not (tmp_path / "a").exists()
