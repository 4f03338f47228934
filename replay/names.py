"""What the name of a column means, in a CSV file or in the header of a live stream."""

import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from replay.errors import DataError
from replay.units import known_unit

# A file may have several clocks; the first of these that it has is used.
TIME_KEYS = (
    *("secondselapsed", "elapsed", "elapsedtime", "timeelapsed", "timestamp", "datetime", "time"),
    *("epoch", "unixtime", "ts", "t", "seconds", "millis", "micros", "nanos", "ms", "date"),
)
LABEL_KEYS = ("label", "activity", "class", "gesture", "activitylabel", "activityname", "activityid")
PERSON_KEYS = tuple(who + end for who in ("person", "subject", "user", "participant") for end in ("", "id"))

_SENSORS = {
    "acc": "a acc accel acceleration accelerometer accelerometeracceleration gf gforce",
    "gyro": "g w gyr gyro gyroscope gyrorotation rotationrate angularvelocity",
    "mag": "m mag magnetometer magneticfield",
}
_SENSOR_SPELLED = {spelling: sensor for sensor, names in _SENSORS.items() for spelling in names.split()}
_UNIT_IN_NAME = {"gf": "g", "gforce": "g", "secondselapsed": "s", "seconds": "s"}
_UNIT_IN_NAME |= {"millis": "ms", "ms": "ms", "micros": "us", "nanos": "ns"}
AXES = ("x", "y", "z")


@dataclass(frozen=True)
class Column:
    text: str  # as the header has it
    name: str  # as a new task would call it
    unit: str  # empty if the header does not say

    @property
    def key(self) -> str:
        return fold(self.name)


@lru_cache(maxsize=4096)  # an import meets the same names in every file
def fold(text: str) -> str:
    """The form in which names are compared: without letter case, spaces or punctuation."""
    return "".join(_words(text))


def label_key(label: str) -> str:
    """The form in which labels are compared. Signs and points count, since labels may be numbers."""
    return " ".join(unicodedata.normalize("NFKC", label).replace("_", " ").casefold().split())


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def read_column(text: str) -> Column:
    text = " ".join(text.split())
    stem, unit = _split_unit(text)
    key = fold(stem)
    axis_first, axis_last = (
        re.fullmatch(r"([xyz])(?:axis)?(.*)", key),
        re.fullmatch(r"(.*)([xyz])(?:axis)?", key),
    )
    readings = [axis_first.groups()[::-1]] if axis_first else []
    for sensor, axis in readings + ([axis_last.groups()] if axis_last else []):
        if sensor in _SENSOR_SPELLED:
            return Column(text, f"{_SENSOR_SPELLED[sensor]}_{axis}", unit or _UNIT_IN_NAME.get(sensor, ""))
        if not sensor:
            return Column(text, axis, unit)
    return Column(text, "_".join(_words(stem)), unit or _UNIT_IN_NAME.get(key, ""))


def _split_unit(text: str) -> tuple[str, str]:
    bracketed = re.fullmatch(r"(.+?)[(\[]([^()\[\]]*)[)\]]", text)
    if bracketed and not bracketed[2].isdigit() and fold(bracketed[2]) not in AXES:
        return bracketed[1], known_unit(bracketed[2]) or bracketed[2].strip()
    for boundary in re.finditer(r"(?<=.)[_ /]|(?<=[a-z])(?=[A-Z])", text):
        if unit := known_unit(text[boundary.end() :]):
            return text[: boundary.start()], unit
    return text, ""


def find_role(columns: Sequence[Column], keys: Sequence[str]) -> Column | None:
    """The column with the earliest of `keys`."""
    return next((column for key in keys for column in columns if column.key == key), None)


def columns_of(columns: Sequence[Column], wanted: Iterable[str], channels: Sequence[str]) -> list[Column]:
    """The one column that holds each of `wanted`, which are among the task's `channels`."""
    by_text, by_key = defaultdict[str, list[Column]](list), defaultdict[str, list[Column]](list)
    for column in columns:
        by_text[fold(column.text)].append(column)
        by_key[column.key].append(column)
    return [
        _only(by_text[fold(channel)] or by_key[read_column(channel).key], columns, channel, channels)
        for channel in wanted
    ]


def _only(found: list[Column], columns: Sequence[Column], channel: str, channels: Sequence[str]) -> Column:
    wanted = read_column(channel)
    axis = wanted.name.rpartition("_")[2]
    # A bare x can only be meant for this channel if the task has no other x.
    if not found and axis in AXES and sum(read_column(other).key[-1:] == axis for other in channels) == 1:
        spelling = f"acc_{axis}" if wanted.name == axis else axis
        found = [column for column in columns if column.name == spelling]
    if len(found) > 1:
        raise DataError(f"columns {found[0].text!r} and {found[1].text!r} could both be channel {channel}")
    if not found:
        raise DataError(f"no column is named for channel {channel}")
    return found[0]


def device_name(text: str) -> str:
    """A person's name as a device id. One that would lose letters gets a hash, to stay distinct."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    name = re.sub(r"[^A-Za-z0-9_]+", "-", plain).strip("-")
    if name and len(name) <= 32 and fold(name) == fold(plain):
        return name
    return f"{name[:23] or 'p'}-{zlib.crc32(text.encode(errors='replace')):08x}"
