"""The line format of a live sensor stream: `[time] channel ... [label]`. See docs/own-data.md."""

import codecs
from array import array
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from math import hypot, isfinite
from operator import mul

import numpy as np
from numpy.typing import NDArray

from replay.errors import DataError
from replay.gaps import longest_step
from replay.line_layout import Layout, header_layout, is_number, names_a_column, plain_layout, read_in_bulk
from replay.names import Column, label_key
from replay.shard import Samples
from replay.task import Task
from replay.units import is_convertible

MAX_LINE_BYTES = 65_536
MAX_REASONS = 50
_BULK_LINES = range(32, 512)  # fewer are quicker one by one; more are too much to redo after an odd line
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(eq=False, slots=True)
class Block:
    """Consecutive samples under one label."""

    samples: Samples  # [sample, channel], in the task's order and units
    times: NDArray[np.float64] | None = None  # seconds
    label: str | None = None  # in the task's spelling, if the task has it
    after_gap: bool = False  # true for the first block of a stream too
    columns: tuple[Column, ...] | None = None  # of the channels, if a header named them


def _split(line: bytes) -> list[bytes]:
    return line.rstrip().split(b",") if b"," in line else line.split()


class LineParser:
    """Takes bytes in any pieces. The samples, gaps and counts do not depend on where they were cut."""

    def __init__(self, task: Task) -> None:
        self.bad_lines: Counter[str] = Counter()  # reason -> lines
        self.time_jumps = 0  # about as many as samples, if the times are not in seconds
        self._task = task
        self._longest_step = longest_step(task.rate_hz)
        self._labels = {label_key(label): label for label in task.labels}
        self._numeric_labels = {label.encode() for label in task.labels if is_number(label.encode())}
        self._unfinished = b""
        self._header: Layout | None = None
        self._refused_header: tuple[int, str] | None = None  # its number of fields, and what is wrong with it
        self._layout: Layout | None = None  # of the last sample
        self._odd_lines = 0
        # The block being gathered.
        self._values, self._times = array("d"), array("d")
        self._label_field = b""
        self._label: str | None = None
        self._last_time: float | None = None
        self._after_gap = True
        self._blocks: list[Block] = []

    def feed(self, data: bytes) -> list[Block]:
        """The samples of the lines that `data` completes."""
        lines = (self._unfinished + data).split(b"\n")
        self._unfinished = lines.pop()[: MAX_LINE_BYTES + 1]
        start = 0
        while start < len(lines):
            batch = self._next_batch(lines, start)
            start += len(batch)
            if len(batch) in _BULK_LINES and self._take_in_bulk(batch):
                continue
            for line in batch:
                if len(line) > MAX_LINE_BYTES:
                    self._refuse(f"longer than {MAX_LINE_BYTES:,} bytes")
                elif not self._take_sample(_split(line)):
                    self._take_other(line)
        self._end_block()
        blocks, self._blocks = self._blocks, []
        return blocks

    def finish(self) -> list[Block]:
        """Call at the end of the input, or of a message, to read a last line that has no line end."""
        return self.feed(b"\n") if self._unfinished else []

    def _next_batch(self, lines: list[bytes], start: int) -> list[bytes]:
        """It ends with the present label, where that is the last field, so that it can be read in bulk."""
        end, layout = min(len(lines), start + _BULK_LINES[-1]), self._layout
        if end - start in _BULK_LINES and layout and layout.label == layout.fields - 1:
            end = bisect_left(lines, True, start, end, key=self._ends_in_another_label)
            end = max(end, start + _BULK_LINES[0] - 1)
        return lines[start:end]

    def _ends_in_another_label(self, line: bytes) -> bool:
        return not line.rstrip().endswith(self._label_field)

    def _take_in_bulk(self, lines: list[bytes]) -> bool:
        """Takes all of the lines if they simply continue the block, and otherwise none."""
        if self._layout is None or max(map(len, lines)) > MAX_LINE_BYTES:
            return False
        read = read_in_bulk(self._layout, lines, self._label_field)
        if read is None or not np.abs(read[0]).max() < _LARGEST / len(self._task.channels):
            return False
        values, times = read
        if times is not None:
            if self._last_time is None or not np.isfinite(times).all():
                return False
            steps = np.diff(times, prepend=self._last_time)
            if steps.min() < 0 or steps.max() > self._longest_step:
                return False
            self._last_time = float(times[-1])
            self._times.frombytes(times.tobytes())
        self._values.frombytes(values.tobytes())
        self._odd_lines = 0
        return True

    def _take_sample(self, fields: list[bytes]) -> bool:
        """The usual case: a good line that is laid out like the last one."""
        layout = self._layout
        if layout is None or len(fields) != layout.fields:
            return False
        try:
            values = list(map(float, layout.pick_channels(fields)))
            time = 0.0 if layout.time is None else float(fields[layout.time]) * layout.seconds_per_tick
        except ValueError:
            return False
        if layout.factors:
            values = list(map(mul, values, layout.factors))
        if not (hypot(*values) < _LARGEST and isfinite(time)):
            return False
        label_field = b"" if layout.label is None else fields[layout.label]
        if label_field != self._label_field and not self._switch_label(label_field):
            return False
        if layout.time is not None:
            if self._last_time is not None and not 0 <= time - self._last_time <= self._longest_step:
                self.time_jumps += 1
                self._gap()
            self._last_time = time
            self._times.append(time)
        self._values.fromlist(values)
        self._odd_lines = 0
        return True

    def _switch_label(self, field: bytes) -> bool:
        if self._header is None and is_number(field) and not self._may_be_label(field):
            return False
        self._end_block()
        text = field.decode(errors="replace").strip().strip('"')
        self._label_field, self._label = field, self._labels.get(label_key(text), text or None)
        return True

    def _may_be_label(self, number: bytes) -> bool:
        """Without a header, a number is a label only if the task has it and no other reading is left."""
        timed = self._layout is not None and self._layout.time is not None
        return timed and number.strip() in self._numeric_labels

    def _take_other(self, line: bytes) -> None:
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        fields = _split(line)
        if not line:
            self._gap()
        elif line.startswith(b"#"):
            return
        elif not any(map(is_number, fields)):
            self._take_header([field.decode(errors="replace").strip(' "') for field in fields], b"," in line)
        else:
            try:
                self._layout = self._layout_of(fields)
            except DataError as error:
                self._refuse(str(error))
            else:
                if not self._take_sample(fields):
                    self._refuse("a value is missing or is not a finite number")

    def _take_header(self, names: list[str], has_commas: bool) -> None:
        self._gap()
        try:
            self._header = self._layout = header_layout(names, self._task)
            self._refused_header = None
        except DataError as error:
            if len(names) > 1 and (has_commas or names_a_column(names, self._task)):
                self._refused_header, self._layout = (len(names), f"in the header, {error}"), None
            self._refuse("words, but no header with the task's channels")

    def _layout_of(self, fields: list[bytes]) -> Layout:
        if self._refused_header and self._refused_header[0] == len(fields):
            raise DataError(self._refused_header[1])
        if self._header:
            if len(fields) != self._header.fields:
                raise DataError(f"not the {self._header.fields} fields of the header")
            return self._header
        channels = len(self._task.channels)
        extra, ends_in_number = len(fields) - channels, is_number(fields[-1])
        if extra < 0:
            raise DataError(f"fewer fields than the task's {channels} channels")
        if extra > 2 or (extra == 2 and ends_in_number and fields[-1].strip() not in self._numeric_labels):
            raise DataError("more fields than a time, the channels and a label: send a header line")
        if extra == 1 and ends_in_number and self._numeric_labels:
            raise DataError("the extra number could be a time or a label: send a header line")
        timed = extra == 2 or (extra == 1 and ends_in_number)
        if self._layout and timed != (self._layout.time is not None):
            # One such line has lost or gained a field. Two in a row mean that the format has changed.
            self._odd_lines += 1
            if self._odd_lines < 2:
                raise DataError("a field more or less than the lines before")
            self._gap()
        return plain_layout(self._task, timed, labelled=extra > timed)

    def _refuse(self, reason: str) -> None:
        known = reason in self.bad_lines or len(self.bad_lines) < MAX_REASONS
        self.bad_lines[reason if known else "other"] += 1
        self._gap()

    def _gap(self) -> None:
        self._end_block()
        self._after_gap, self._last_time = True, None

    def _end_block(self) -> None:
        if self._values:
            samples = np.array(self._values, np.float32).reshape(-1, len(self._task.channels))
            times = np.array(self._times) if self._times else None
            columns = self._header.columns if self._header else None
            self._blocks.append(Block(samples, times, self._label, self._after_gap, columns))
            del self._values[:], self._times[:]
            self._after_gap = False


def format_header(task: Task, *, timed: bool = False, labelled: bool = False) -> bytes:
    """It names the units, so that the reader does not judge them by the values."""
    units = [f" ({unit})" if is_convertible(unit) else "" for unit in task.units]
    channels = [channel + unit for channel, unit in zip(task.channels, units, strict=True)]
    return (",".join(["time"] * timed + channels + ["label"] * labelled) + "\n").encode()


def format_lines(block: Block) -> bytes:
    """Lines that parse back to exactly the same samples. A gap is an empty line."""
    if block.label and not set(block.label).isdisjoint(",\n"):
        raise DataError(f"label {block.label!r} cannot go in a line: it holds a comma or a line end")
    rows = block.samples if block.times is None else np.column_stack([block.times, block.samples])
    fields = ["%r"] * (block.times is not None) + ["%.9g"] * block.samples.shape[1]
    fields += [] if block.label is None else [block.label.replace("%", "%%")]
    lines = (",".join(fields) + "\n") * len(rows) % tuple(rows.ravel().tolist())
    return b"\n" * block.after_gap + lines.encode()
