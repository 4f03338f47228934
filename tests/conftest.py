"""Fixtures for what a machine may lack: the real data sets and Mosquitto."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.brokers import Mosquitto, embedded_broker
from tests.support.commands import Commands

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of their processes would compile the project anew

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("SPARSEFLEET_TEST_DATA", ROOT.parent / "shared" / "data"))


def unavailable(reason):
    """A user's machine may lack something; CI may not."""
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip: {reason}")
    pytest.skip(reason)


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = sorted(pyenv.glob(f"versions/{version}.*/bin/python")) or [shutil.which(f"python{version}")]
    return found[-1] or unavailable(f"needs Python {version}")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests' processes share the networks that they compile, and leave the user's cache alone."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """Maps a file name, such as `uci-har.zip`, to its path."""

    def find(name):
        if not (DATA / name).exists():
            unavailable(f"needs {name}: set SPARSEFLEET_TEST_DATA to the folder that holds it")
        return DATA / name

    return find


@pytest.fixture(scope="session")
def program():
    """Maps the name of a program to its path."""

    def find(name):
        return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or unavailable(f"needs {name}")

    return find


@pytest.fixture
def mosquitto(program, tmp_path):
    with Mosquitto(program("mosquitto"), tmp_path) as running:
        yield running


@pytest.fixture(params=["embedded", "mosquitto"])
def broker_port(request):
    """Whatever uses this runs on both brokers."""
    if request.param == "mosquitto":
        yield request.getfixturevalue("mosquitto").port
    else:
        with embedded_broker() as port:
            yield port


@pytest.fixture
def sparsefleet(tmp_path):
    """Runs the command line as real processes, in the test's own folder."""
    with Commands(tmp_path) as commands:
        yield commands
