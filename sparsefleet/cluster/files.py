"""Folders as messages, since a node shares no disk with the driver."""

import contextlib
import functools
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from replay.durable import write_atomically

Files = Mapping[str, bytes | None]  # by relative path; None: it is deleted


def read_folder(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_folder(folder: Path, files: Files) -> None:
    """Deletes last, so that a crash midway loses nothing."""
    for name, content in sorted(files.items(), key=lambda file: file[1] is None):
        path = folder / name
        if content is None:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # unless it holds more
                path.parent.rmdir()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)


@functools.cache
def scratch() -> Path:
    """This process's own folder. Ray kills its workers, so a shell waits for that and removes the folder."""
    folder = tempfile.mkdtemp(prefix="sparsefleet-")
    ended, _open_for_life = os.pipe()
    script = 'exec 3<&0; (read -r _ <&3; rm -rf -- "$0") &'
    subprocess.run(["sh", "-c", script, folder], stdin=ended, start_new_session=True, check=True)
    os.close(ended)
    return Path(folder).resolve()
