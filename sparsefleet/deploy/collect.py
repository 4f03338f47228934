"""`fleet collect`: fetches each board's logs and replay results. Samples, models and keys stay there."""

import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from replay.durable import write_atomically
from sparsefleet.deploy import ssh
from sparsefleet.deploy.inventory import Board
from sparsefleet.deploy.ssh import quoted, say
from sparsefleet.errors import UsageError
from wire.address import checked_name

_FOLDERS = ("logs", "results")
# A user outside the group adm sees none of systemd's own lines, which tell of crashes and restarts.
_JOURNAL = """sudo -n true 2>/dev/null && elevated="sudo -n" || elevated=
$elevated journalctl --unit sparsefleet-device --no-pager --output short-iso --lines 100000"""
_FILE_GREW = 1  # tar's status, for a log that is being written


def collect(boards: Sequence[Board], out: Path, replay: str | None = None) -> None:
    """With `replay`, each board first replays that data set through its live model."""
    if replay is not None:
        checked_name(replay, "data set")

    def collect_one(board: Board) -> None:
        missing = quoted(f"nothing is installed in {board.root}: run `sparsefleet fleet deploy`")
        enter = f"cd {quoted(board.root)} 2>/dev/null && [ -d logs ] || {{ echo {missing} >&2; exit 2; }}\n"
        try:
            if replay:
                say(board, ssh.run(board, enter + _replay_script(replay)))
        finally:  # the logs matter most when something failed
            _fetch(board, enter, out / board.name)

    ssh.on_each(boards, collect_one, "collected from")


def _replay_script(dataset: str) -> str:
    return f"""data={quoted(f"data/{dataset}")}; result={quoted(f"results/replay-{dataset}")}
[ -e "$data" ] || data=$data.shard
summary=$(bin/sparsefleet replay state --data "$data" --speed max --quiet --overwrite --out "$result.csv") &&
    printf '%s\\n' "$summary" | tee "$result.txt"
"""


def _fetch(board: Board, enter: str, folder: Path) -> None:
    journal = "" if board.prefix else f"{_JOURNAL} >logs/device.log 2>&1\n"
    pack = f"tar -czf - {quoted(*_FOLDERS)} || [ $? = {_FILE_GREW} ]"
    with tempfile.TemporaryFile() as parcel:
        ssh.run(board, enter + journal + pack, stdout=parcel)
        parcel.seek(0)
        say(board, f"{unpack(parcel, folder)} files in {folder}")


def unpack(parcel: IO[bytes], folder: Path) -> int:
    """Only plain files under the expected folders, since a board is not trusted with the host's disk."""
    count = 0
    try:
        with tarfile.open(fileobj=parcel, mode="r:gz") as archive:
            for member in archive:
                parts = PurePosixPath(member.name).parts
                expected = len(parts) > 1 and parts[0] in _FOLDERS and ".." not in parts
                if expected and member.isfile() and (file := archive.extractfile(member)):
                    path = folder.joinpath(*parts)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(path, file.read())
                    count += 1
    except (tarfile.TarError, EOFError):
        raise UsageError("what it sent is no whole archive: does its login shell print something?") from None
    return count
