"""A board's Python environments. Each set of wheels gets its own, so a failed upgrade harms nothing."""

import hashlib
import os
import shutil
import struct
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

from services import InstallError, run, write

WHEEL_LIST = "wheels.sha256"  # `fleet deploy` reads it, to send no wheels that the board has
_TFLITE = {"tflite_runtime", "ai_edge_litert"}


def can_train() -> bool:
    """Asks Python, since 32-bit Raspberry Pi OS often runs on a 64-bit kernel."""
    return struct.calcsize("P") == 8


def choose_wheels(folder: Path) -> dict[str, Path]:
    """By project name. On a 32-bit system, msgspec may come as source."""
    wheels: dict[str, Path] = {}
    patterns = ["*.whl"] if can_train() else ["*.whl", "msgspec-*.tar.gz"]
    for path in sorted(path for pattern in patterns for path in folder.resolve().glob(pattern)):
        project = path.name.partition("-")[0].lower()
        if project in wheels:
            raise InstallError(f"{folder} has both {wheels[project].name} and {path.name}: remove one")
        wheels[project] = path
    if "sparsefleet" not in wheels:
        raise InstallError(f"{folder} has no sparsefleet wheel: fill it with `sparsefleet fleet wheels`")
    if "onnxruntime_gpu" in wheels or not can_train():
        wheels.pop("onnxruntime", None)  # both builds would write the same files
    if not (can_train() or _TFLITE & wheels.keys()):
        raise InstallError(f"{folder} has no tflite_runtime wheel: use `fleet wheels --machine armv7l`")
    if missing := _missing_packages(wheels):
        raise InstallError(f"a 32-bit install needs more of the system: sudo apt install {' '.join(missing)}")
    return wheels


def _missing_packages(wheels: dict[str, Path]) -> list[str]:
    """Debian's, in place of the 32-bit wheels that PyPI lacks."""
    present = {"python3-numpy": can_train() or "numpy" in wheels or find_spec("numpy")}
    if any(path.suffix != ".whl" for path in wheels.values()):
        present["gcc"] = shutil.which("gcc")
        present["python3-dev"] = Path(sysconfig.get_path("include"), "Python.h").exists()
    return [package for package, found in present.items() if not found]


def install_release(root: Path, wheels: dict[str, Path]) -> bool:
    """Points ROOT/venv at an environment with exactly these wheels. Returns whether that changed it."""
    listing = "".join(f"{hashlib.sha256(p.read_bytes()).hexdigest()}  {p.name}\n" for p in wheels.values())
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    release = root / "releases" / f"{python}-{hashlib.sha256(listing.encode()).hexdigest()[:12]}"
    link, before = root / "venv", (root / "venv").resolve()
    if not (release / WHEEL_LIST).exists():
        shutil.rmtree(release, ignore_errors=True)  # what a power cut left
        try:
            _build(release, wheels)
        except BaseException:
            shutil.rmtree(release, ignore_errors=True)
            raise
        os.sync()  # the list says that the release is whole
        (release / WHEEL_LIST).write_text(listing)
    if before == release:
        return False
    draft = root / ".venv.new"
    draft.unlink(missing_ok=True)
    draft.symlink_to(release.relative_to(root))
    draft.replace(link)
    for old in set(release.parent.iterdir()) - {release, before}:  # a device may still run the last one
        shutil.rmtree(old)
    return True


def _build(release: Path, wheels: dict[str, Path]) -> None:
    python = release / "bin/python"
    # pip runs from its wheel, because Debian and JetPack leave out the package that would bring it.
    own_pip = wheels.get("pip")
    kind = ["--without-pip"] if own_pip else []
    kind += [] if can_train() or "numpy" in wheels else ["--system-site-packages"]
    run(sys.executable, "-m", "venv", *kind, release)
    pip = [python, "-I", *([own_pip / "pip"] if own_pip else ["-m", "pip"]), "--isolated"]
    options = ["--no-index", "--no-cache-dir", "--disable-pip-version-check", "--quiet"]
    if "onnxruntime_gpu" in wheels or not can_train():
        options.append("--no-deps")  # or pip would ask for plain onnxruntime
    built = release.parents[1] / "built" / str(sys.implementation.cache_tag)
    ready = [
        path if path.suffix == ".whl" else _compiled(path, built, [*pip, "wheel", *options])
        for path in wheels.values()
        if path != own_pip
    ]
    run(*pip, "install", *options, *ready)
    run(python, "-I", "-m", "sparsefleet", "--help")


def _compiled(source: Path, built: Path, pip_wheel: list[object]) -> Path:
    """Its wheel is kept, so that an upgrade compiles nothing again."""
    name = source.name.removesuffix(".tar.gz")
    if not any(built.glob(f"{name}-*.whl")):
        print(f"compiling {name}, which may take minutes", flush=True)
        os.environ.setdefault("CFLAGS", "-O1")  # less work for a small board than Python's own -O2
        with tempfile.TemporaryDirectory() as scratch:
            run(*pip_wheel, "--find-links", source.parent, "--wheel-dir", scratch, source)
            (wheel,) = Path(scratch).iterdir()
            write(built / wheel.name, wheel.read_bytes())
    return next(built.glob(f"{name}-*.whl"))
