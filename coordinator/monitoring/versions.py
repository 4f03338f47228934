"""The software that a run is made with, for its report."""

import platform
from importlib import metadata

from coordinator import accelerator


def versions() -> dict[str, str]:
    packages = ("sparsefleet", "numpy", "onnxruntime", "torch", "paho-mqtt")
    return {name: metadata.version(name) for name in packages} | {
        "python": platform.python_version(),
        "machine": f"{platform.system()} {platform.machine()}",
        "accelerator": accelerator.current().name,
    }
