"""What the board is, and how it is doing."""

import contextlib
import platform
import resource
import sys
from pathlib import Path

from wire.messages import MAX_BOARD_NAME

_MODEL = Path("/proc/device-tree/model")  # a Raspberry Pi and a Jetson both name themselves here
_THERMOMETER = Path("/sys/class/thermal/thermal_zone0/temp")


def board_name() -> str:
    with contextlib.suppress(OSError):
        return _MODEL.read_text(errors="replace").strip("\0\n")[:MAX_BOARD_NAME]
    return platform.machine()[:MAX_BOARD_NAME]


def peak_memory_mb() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 2**20


def celsius() -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return round(int(_THERMOMETER.read_bytes()) / 1000)
    return None
