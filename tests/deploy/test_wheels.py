import zipfile

import pytest

from sparsefleet.deploy.packing import pack_installed
from sparsefleet.deploy.wheels import Target, _requirements, gather
from tests.deploy.conftest import stub_dependencies, stub_wheel

JETSON = Target("3.10", "aarch64", 35)


def projects(wheels):
    return {wheel.name.partition("-")[0] for wheel in wheels}


def test_markers_are_judged_for_the_board_and_a_cache_needs_no_index(tmp_path, no_index):
    cache = tmp_path / "cache"
    stub_dependencies(cache)
    for project in ("pip", "arm-only", "unwanted"):
        stub_wheel(cache, project, "2")
    stub_wheel(
        cache, "onnxruntime", "1.20", "arm-only; platform_machine == 'aarch64'", "unwanted; extra == 'x'"
    )
    found = projects(gather(JETSON, tmp_path / "out", cache))
    assert found == projects(cache.iterdir()) - {"unwanted"} | {"sparsefleet", "tomli"}


def test_nvidias_runtime_or_32_bits_leave_out_the_plain_one(tmp_path):
    def plain(wanted):
        return [need for need in wanted if need.startswith("onnxruntime") and "gpu" not in need]

    stub_wheel(tmp_path, "onnxruntime-gpu", "1.23.0")
    assert plain(_requirements(JETSON, None))
    assert {"onnxruntime_gpu==1.23.0", "numpy<2"} <= _requirements(JETSON, tmp_path)
    assert not plain(_requirements(JETSON, tmp_path))
    small = _requirements(Target("3.11", "armv7l", 36), None)
    assert "tflite-runtime" in small
    assert not [need for need in small if need.startswith(("onnxruntime", "numpy", "cryptography"))]


def test_our_wheel_has_the_code_and_the_same_bytes_each_time(tmp_path):
    first = pack_installed("sparsefleet", tmp_path).read_bytes()
    with zipfile.ZipFile(wheel := pack_installed("sparsefleet", tmp_path)) as archive:
        assert {"learn/onnx_engine.py", "sparsefleet/recipes/default.toml"} <= set(archive.namelist())
    assert wheel.read_bytes() == first


@pytest.mark.long
@pytest.mark.parametrize("python", ["3.10", "3.13"])
def test_the_index_has_every_aarch64_wheel(tmp_path, python):
    wheels = gather(Target(python, "aarch64", 35), tmp_path)
    assert all("aarch64" in wheel.name or wheel.name.endswith("-any.whl") for wheel in wheels)
    assert ("tomli" in projects(wheels)) == (python == "3.10")
    assert {"onnxruntime", "numpy", "msgspec"} <= projects(wheels)
