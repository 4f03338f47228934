"""Which files a user's model or strategy is made of, told without running it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def code_files(spec: str) -> list[Path]:
    """The file in `file.py:name`, and all that it imports from its folder, directly or not."""
    first = Path(spec.rpartition(":")[0])
    found, waiting = set[Path](), [first]
    while waiting:
        if (file := waiting.pop()) not in found and file.is_relative_to(first.parent) and file.is_file():
            found.add(file)
            waiting += _imported_by(file, first.parent)
    return sorted(found)


def _imported_by(file: Path, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # running it will say so, with the line
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = Path(*file.parts[:-level]) if level else folder
            for alias in node.names:
                parts = (f"{module}.{alias.name}" if module else alias.name).split(".")
                if level or parts[0] not in sys.stdlib_module_names:  # which hide a neighbour
                    for length in range(1, len(parts) + 1):
                        stem = "/".join(parts[:length])  # may end in *
                        yield from (*base.glob(f"{stem}.py"), *base.glob(f"{stem}/__init__.py"))
