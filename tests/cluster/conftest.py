import contextlib
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.cluster.nodes import Cluster
from tests.conftest import unavailable


@pytest.fixture
def cluster(program, tmp_path_factory):
    """A head alone, with one CPU."""
    if not find_spec("ray"):
        unavailable("needs the ray extra")
    program("ip"), program("nsenter")
    if os.geteuid() or subprocess.run([program("unshare"), "--net", "true"]).returncode:
        unavailable("needs root, to make network namespaces")
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.getbasetemp())


@pytest.fixture
def on_head(cluster, sparsefleet, tmp_path):
    """Starts the command line on the head."""
    program = [*cluster.head.inside(tmp_path), sys.executable, "-m", "sparsefleet"]
    return lambda *arguments: sparsefleet.start(*arguments, program=program)
