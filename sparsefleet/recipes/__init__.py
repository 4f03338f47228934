"""Reads recipes: the shipped ones in this folder, and the user's own."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from coordinator.recipe import Recipe
from replay.catalogue import KNOWN_SETS
from replay.sources import GENERATED
from replay.task import Task
from sparsefleet.errors import UsageError

FORMAT_VERSION = 1

Keys = dict[str, Any]

_FOLDER = Path(__file__).parent
_FILE_KEYS = ("model", "strategy")  # may be FILE.py:name, relative to the recipe
_PATH_KEYS = ("init", "calibration_data")  # relative to the recipe too
_LONGEST_CHAIN = 16


def shipped() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_recipe(name: str, task: Task | None, settings: Mapping[str, Any]) -> Recipe:
    """The recipe's keys, then those that it has for this task, then the settings."""
    return with_settings(_resolve(name, Path(), task, 0), settings)


def with_settings(keys: Keys, settings: Mapping[str, Any]) -> Recipe:
    for key, value in settings.items():
        table, _, option = key.partition(".")
        change = {table: {option: value}} if table == "options" and option else {key: value}
        keys = _merged(keys, _checked(change, "the settings", Path()))
    try:
        return msgspec.convert(keys, Recipe)
    except msgspec.ValidationError as error:
        raise UsageError(f"recipe: {error}") from None


def parse_overrides(assignments: Sequence[str]) -> Keys:
    """Reads KEY=VALUE. A value is TOML, or else plain text; commas make a list."""
    settings: Keys = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {assignment!r}")
        if key in ("candidates", "score_weights"):
            settings[key] = [_value(item.strip()) for item in text.strip("[]").split(",")]
        else:
            settings[key] = (
                text if key in ("dataset", *_PATH_KEYS) else _value(text)
            )  # a name may look like a date
    return settings


def _value(text: str) -> Any:
    for spelling in (text, text.lower(), f"0{text}"):  # TOML itself refuses True and .5
        try:
            return msgspec.toml.decode(f"value = {spelling}")["value"] if text else text
        except msgspec.DecodeError:
            continue
    return text


def _resolve(name: str, folder: Path, task: Task | None, depth: int) -> Keys:
    if depth > _LONGEST_CHAIN:
        raise UsageError(f"recipe {name} extends itself")
    is_shipped = name in shipped()
    path = _FOLDER / f"{name}.toml" if is_shipped else folder / Path(name).expanduser()
    table = _read(name, path)
    for_tasks = table.pop("tasks", {})
    if not isinstance(for_tasks, dict) or not all(isinstance(one, dict) for one in for_tasks.values()):
        raise UsageError(f"recipe {name}: `tasks` takes a table for each task, such as [tasks.wisdm]")
    if not is_shipped:
        table.setdefault("extends", "default")

    def layer(keys: Keys, own: Keys) -> Keys:
        own = dict(own)
        if parent := own.pop("extends", None):
            keys = _resolve(str(parent), path.parent, task, depth + 1)
        return _merged(keys, _checked(own, f"recipe {name}", path.parent))

    keys = layer({}, table)
    for unused in for_tasks.values():  # a misspelt key is an error for every task, not only its own
        layer({}, unused)
        if early := unused.keys() & {"seed", "features"}:
            raise UsageError(
                f"recipe {name}: `{min(early)}` decides the data, so a task's table cannot set it"
            )
    for_tasks = {_folded(task_name): own for task_name, own in for_tasks.items()}
    for group in (["features"] if task.rate_hz == 0 else []) + [task.name] if task else []:
        keys = layer(keys, for_tasks.get(_folded(group), {}))
    return keys


def _folded(task_name: str) -> str:
    return task_name.casefold().replace("_", "-")


def _read(name: str, path: Path) -> Keys:
    if not path.is_file():
        raise UsageError(f"recipe {name!r} is neither a file nor one of: {', '.join(shipped())}")
    try:
        table: Keys = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"recipe {name} is not UTF-8 text: save it as UTF-8") from None
    except msgspec.DecodeError as error:
        raise UsageError(f"recipe {name} is not valid TOML: {error}") from None
    if not table:
        raise UsageError(f"recipe {name} is empty")
    if (version := table.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UsageError(f"recipe {name} has format {version!r}; this version reads {FORMAT_VERSION}")
    return table


def _checked(keys: Keys, where: str, folder: Path) -> Keys:
    """Refuses unknown keys and wrong values, by name, and anchors the paths of the user's code."""
    types = {field.name: field.type for field in msgspec.structs.fields(Recipe)}
    checked = {}
    for key, value in keys.items():
        if key not in types:
            close = difflib.get_close_matches(key.lower(), types, n=1)
            hint = f"did you mean {close[0]}?" if close else "docs/recipes.md lists the keys"
            raise UsageError(f"unknown recipe key {key!r} in {where}; {hint}")
        if key == "device_budget" and isinstance(value, str | float):
            value = _byte_count(str(value), where)
        try:
            msgspec.convert(value, types[key])
        except msgspec.ValidationError as error:
            choices = re.findall(r"'(\w+)'", str(types[key]))
            problem = f"choose from {', '.join(choices)}" if choices else str(error).replace("`", "")
            raise UsageError(f"{key} = {value!r} in {where}: {problem}") from None
        is_name = key == "calibration_data" and value in (*KNOWN_SETS, *GENERATED)
        is_path = (key in _FILE_KEYS and ".py" in value) or (key in _PATH_KEYS and value and not is_name)
        checked[key] = str((folder / Path(value).expanduser()).resolve()) if is_path else value
    return checked


def _byte_count(text: str, where: str) -> int:
    """A KB is 1,000 bytes, as on a data plan: a cap must not come out higher than meant."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([kKMG])(i?))?B?", text.strip())
    if not found:
        raise UsageError(f"device_budget = {text!r} in {where}: give bytes, such as 200KB, 1.5MB or 64KiB")
    number, prefix, binary = found.groups()
    unit: int = (1024 if binary else 1000) ** " KMG".index((prefix or " ").upper())
    return max(round(float(number) * unit), float(number) > 0)


def _merged(base: Keys, changes: Keys) -> Keys:
    return {**base, **changes, "options": {**base.get("options", {}), **changes.get("options", {})}}
