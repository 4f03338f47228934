"""The code that results depend on. A Ray node must run the driver's, or they could differ unnoticed."""

import functools
import hashlib
from importlib import metadata
from pathlib import Path

from coordinator.errors import RunError

_PACKAGES = ("coordinator", "edge_client", "export", "learn", "replay", "sparsefleet", "wire")

Software = dict[str, str]


def installed(*libraries: str) -> Software:
    return {name: _version(name) for name in ("sparsefleet", "numpy", "onnxruntime", *libraries)}


def require(wanted: Software, node: str) -> None:
    for name, version in wanted.items():
        if _version(name) != version:
            raise RunError(f"Ray node {node} has {name} {_version(name)}, and this machine {version}")


@functools.cache
def _version(name: str) -> str:
    try:
        version = metadata.version(name).partition("+")[0]  # torch's builds compute alike on a CPU
    except metadata.PackageNotFoundError:
        return "not installed"
    return f"{version} (code {_code_digest()})" if name == "sparsefleet" else version


def _code_digest() -> str:
    """Two checkouts share a version number."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in _PACKAGES:
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]
