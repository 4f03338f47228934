"""Synthetic CSV files and shards: python -m benchmarks.command_inputs FOLDER DEVICES SAMPLES SEED."""

import sys
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from replay.builtin_tasks import UCI_HAR
from replay.dataset import Dataset, numbered_names
from replay.lines import format_header
from replay.shard import Segment, Shard
from replay.shard_folder import write_shards

TASK = replace(UCI_HAR, name="tones")
_BOUT = 1800  # samples, on average
_ROWS_OF_TEXT = 4096


def write_inputs(folder: Path, devices: int, samples: int, seed: int) -> None:
    """Into `shards` and `csv`. People have unequal amounts of data."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.full(devices, 8.0))
    shards = [
        _person(name, round(share * samples), random)
        for name, share in zip(numbered_names("p", devices), shares, strict=True)
    ]
    write_shards(Dataset(TASK, shards), folder / "shards")
    # Spelling each sample out would take longer than all that reads it.
    rows = [",".join(f"{value:.4f}" for value in row) for row in shards[0].samples[:_ROWS_OF_TEXT].tolist()]
    (folder / "csv").mkdir()
    for shard in shards:
        (folder / "csv" / f"{shard.name}.csv").write_bytes(_as_csv(shard, rows, random))


def _person(name: str, samples: int, random: np.random.Generator) -> Shard:
    """A tone for each class, in noise."""
    classes, channels = len(TASK.labels), len(TASK.channels)
    bouts = max(classes, samples // _BOUT)
    lengths = random.multinomial(samples, random.dirichlet(np.full(bouts, 20.0)))
    labels = random.permutation(bouts) % classes
    phase = np.cumsum(np.repeat(labels + 1, lengths) * random.normal(0.1, 0.005))
    tones = np.sin(phase[:, None] + np.arange(channels)).astype(np.float32)
    segments = tuple(
        Segment(name, TASK.labels[label], length)
        for label, length in zip(labels, lengths.tolist(), strict=True)
    )
    noise = random.standard_normal(tones.shape, np.float32)
    return Shard(name, TASK, tones + noise, segments, "synthetic tones", synthetic=True)


def _as_csv(shard: Shard, rows: list[str], random: np.random.Generator) -> bytes:
    """With the shard's length and labels."""
    labels = (segment.label for segment in shard.segments for _ in range(segment.length))
    picks = random.integers(len(rows), size=len(shard.samples)).tolist()
    lines = (
        f"{number / TASK.rate_hz:.2f},{rows[pick]},{label}\n"
        for number, (pick, label) in enumerate(zip(picks, labels, strict=True))
    )
    return format_header(TASK, timed=True, labelled=True) + "".join(lines).encode()


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]), *map(int, sys.argv[2:]))
