"""Loads an object from a user's Python file. Only the coordinator does this: boards never receive code."""

import hashlib
import pkgutil
import sys
import traceback
from pathlib import Path
from types import ModuleType

from export.errors import ModelError, describe

_folders: list[Path] = []  # that this module has put on the import path


def load_object(spec: str) -> object:
    """Runs the file in `path/to/file.py:name` and returns what it calls `name`."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ModelError(f"expected a file and a name in it, such as my_file.py:build, not {spec!r}")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ModelError(f"cannot load {spec}: there is no file {path}")
    module = _run_file(path)
    if not hasattr(module, name):
        raise ModelError(f"cannot load {spec}: {file} defines nothing called {name}")
    return getattr(module, name)


def _run_file(path: Path) -> ModuleType:
    # Dataclasses and pickle look a class's module up by name; the digest keeps that name from
    # hiding an installed module, or another user's file of the same name.
    module = ModuleType(f"_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    _let_import_from(path.parent)
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ModelError(f"cannot load {place}: {describe(error)}") from error
    return module


def _let_import_from(folder: Path) -> None:
    """A file's neighbours must not hide installed packages, nor be hidden by those of an earlier file."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _folders.append(folder)
    for other in {one for one in _folders if one != folder and str(one) in sys.path}:
        sys.path.remove(str(other))
        sys.path.append(str(other))
        for name in _importable(other) & _importable(folder):
            module = sys.modules.get(name)
            if module and Path(getattr(module, "__file__", None) or "").parent in (other, other / name):
                for loaded in [one for one in sys.modules if one.partition(".")[0] == name]:
                    del sys.modules[loaded]


def _importable(folder: Path) -> set[str]:
    return {module.name for module in pkgutil.iter_modules([str(folder)])}
