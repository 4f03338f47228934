"""Gathers the wheels that a board needs, on a host with another Python and another processor."""

import email
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sparsefleet.deploy.packing import pack_installed
from sparsefleet.errors import UsageError

_OLDEST_GLIBC, _GLIBC_OF_MANYLINUX2014 = 5, 17
_MACHINES_OF_32_BITS = ("armv6l", "armv7l", "i686")
# PyPI has no 32-bit Arm wheel of these. Such a board only replays, with its system's own numpy.
_LEFT_OUT_ON_32_BITS = frozenset({"cryptography", "numpy", "onnxruntime"})
_COMPILED_ON_32_BITS = "msgspec"


@dataclass(frozen=True)
class Target:
    python: str  # such as 3.11
    machine: str
    glibc: int  # the 36 of 2.36

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine}"

    @property
    def can_train(self) -> bool:
        return self.machine not in _MACHINES_OF_32_BITS

    @property
    def platforms(self) -> list[str]:
        """pip does not take a manylinux_2_N tag to include the older ones."""
        kinds = [f"manylinux_2_{minor}" for minor in range(self.glibc, _OLDEST_GLIBC - 1, -1)]
        kinds += ["manylinux2014"] * (self.glibc >= _GLIBC_OF_MANYLINUX2014)
        return [f"{kind}_{self.machine}" for kind in (*kinds, "linux")]

    def needs(self, requirements: Iterable[str]) -> set[str]:
        """Without their markers, which pip would judge by the host's Python whatever its options say."""
        board = {"python_version": self.python, "python_full_version": f"{self.python}.0", "extra": ""}
        board |= {"platform_machine": self.machine, "sys_platform": "linux", "platform_system": "Linux"}
        parsed = map(Requirement, requirements)
        needs = {f"{r.name}{r.specifier}" for r in parsed if not r.marker or r.marker.evaluate(board)}
        return {need for need in needs if self.can_train or _project(need) not in _LEFT_OUT_ON_32_BITS}


def gather(target: Target, folder: Path, cache: Path | None = None, own: Path | None = None) -> list[Path]:
    """Fills an empty folder. The index is asked only if `cache` and the user's `own` wheels fall short."""
    if tuple(map(int, target.python.split("."))) < (3, 10):
        raise UsageError(f"sparsefleet needs Python 3.10 or later, not {target.python}")
    if own and not own.is_dir():
        raise UsageError(f"{own} is not a folder of wheels")
    folder.mkdir(parents=True, exist_ok=True)
    sources = [source for source in (own, cache) if source and source.is_dir()]
    wanted = _requirements(target, own)
    if not (target.can_train or (own and any(own.glob(f"{_COMPILED_ON_32_BITS}-*.whl")))):
        (compiled,) = (need for need in wanted if _project(need) == _COMPILED_ON_32_BITS)
        _download(target, ["--no-deps", f"--no-binary={_COMPILED_ON_32_BITS}", compiled], folder, sources)
        wanted = wanted - {compiled} | target.needs(_build_requires(next(folder.glob("*.tar.gz"))))
    while True:
        _download(target, [*_wheel_options(target), *sorted(wanted)], folder, sources)
        needed = {need for wheel in folder.glob("*.whl") for need in target.needs(_requires(wheel))}
        present = {canonicalize_name(wheel.name.partition("-")[0]) for wheel in folder.glob("*.whl")}
        missing = {need for need in needed if _project(need) not in present} - wanted
        if not missing:
            break
        wanted |= missing
    if cache:
        shutil.copytree(folder, cache, dirs_exist_ok=True)
    pack_installed("sparsefleet", folder)
    return sorted([*folder.glob("*.whl"), *folder.glob("*.tar.gz")])


def _requirements(target: Target, own: Path | None) -> set[str]:
    wanted = target.needs(metadata.requires("sparsefleet") or []) | {"pip"}
    # Each of the user's wheels is taken: NVIDIA's runtime, TFLite, an older numpy.
    given = {wheel.name.partition("-")[0]: wheel for wheel in (own.glob("*.whl") if own else ())}
    wanted |= {f"{project}=={wheel.name.split('-')[1]}" for project, wheel in given.items()}
    if "onnxruntime_gpu" in given:
        wanted = {need for need in wanted if _project(need) != "onnxruntime"}
        # JetPack 6's runtime was built against numpy 1.
        wanted |= set() if "numpy" in given else {"numpy<2"}
    return wanted if target.can_train else wanted | {"tflite-runtime"}


def _project(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _requires(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        name = next(n for n in archive.namelist() if n.count("/") == 1 and n.endswith(".dist-info/METADATA"))
        return email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])


def _build_requires(source: Path) -> list[str]:
    with tarfile.open(source) as archive:
        file = archive.extractfile(f"{source.name.removesuffix('.tar.gz')}/pyproject.toml")
        assert file
        return list(msgspec.toml.decode(file.read())["build-system"]["requires"])


def _wheel_options(target: Target) -> list[str]:
    options = ["--only-binary=:all:", f"--python-version={target.python}"]
    options += [f"--platform={platform}" for platform in target.platforms]
    return options if target.can_train else [*options, "--no-deps"]  # or pip would ask for numpy


def _download(target: Target, what: Sequence[str], folder: Path, sources: Sequence[Path]) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    command += [f"--dest={folder}", *(f"--find-links={source.resolve().as_uri()}" for source in sources)]
    for where in ([["--no-index"]] if sources else []) + [[]]:
        done = subprocess.run([*command, *where, *what], capture_output=True, text=True)
        if done.returncode == 0:
            return
    errors = [line for line in done.stderr.splitlines() if line.startswith("ERROR")] or [done.stderr.strip()]
    no_tflite = "tflite" in errors[0] and not target.can_train
    hint = "; a 32-bit board needs armv7l, glibc 2.34 or later and Python 3.10 or 3.11" if no_tflite else ""
    raise UsageError(f"cannot gather the wheels for {target}: {errors[0].removeprefix('ERROR: '):.300}{hint}")
