"""One run of a sweep: what it is, where it lives, and how it is carried out."""

import hashlib
import re
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from coordinator.audit import audit
from coordinator.recipe import Recipe
from coordinator.report import FILE_NAME, Report
from sparsefleet.errors import USER_ERRORS
from sparsefleet.recipes import load_recipe
from sparsefleet.runs import simulate
from sparsefleet.user_files import code_files

_LONGEST_NAME = 100
DEALING = ("devices", "hold_out")  # options of `simulate` that can be swept as recipe keys are


class Job(msgspec.Struct, frozen=True, kw_only=True):
    out: str  # the sweep's folder
    data: str
    task: str | None
    recipe: str
    settings: dict[str, Any]  # all recipe keys that are set, the seed and the swept ones included
    options: dict[str, Any]  # for `simulate`
    swept: dict[str, Any]  # what tells its row from the others of this data and recipe

    @property
    def keys(self) -> Recipe:
        return load_recipe(self.recipe, None, self.settings)

    @property
    def is_dealt_anew(self) -> bool:
        return any(self.options.get(option) for option in DEALING)

    @property
    def title(self) -> str:
        swept = [f"{key}={as_typed(value)}" for key, value in self.swept.items()]
        names = [Path(self.task or self.data).name, Path(self.recipe).stem]
        return " ".join([*names, *swept, f"seed={self.keys.seed}"])

    @property
    def folder(self) -> Path:
        """Named by all that decides the result, so that a changed recipe or file is never taken as done."""
        keys, unset = msgspec.structs.asdict(self.keys), msgspec.structs.asdict(Recipe())
        chosen = {key: value for key, value in keys.items() if value != unset[key]}
        specs = [value for value in (keys["model"], keys["strategy"]) if ".py" in value]
        code = [str(file) for spec in specs for file in code_files(spec)]
        start = keys["init"] and str(Path(keys["init"], FILE_NAME))
        inputs = [
            _stamp(name)
            for name in (self.data, self.task, self.recipe, keys["calibration_data"], start, *code)
            if name
        ]
        options = dict(self.options)
        if options.get("accelerator") == "cpu":  # the others round otherwise
            del options["accelerator"]
        digest = hashlib.sha256(msgspec.json.encode([inputs, chosen, options], order="sorted"))
        name = re.sub(r"[^A-Za-z0-9=.-]+", "_", self.title).lstrip(".-")[:_LONGEST_NAME]
        return Path(self.out, f"{name}_{digest.hexdigest()[:8]}")


def as_typed(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _stamp(name: str) -> object:
    """A built-in name, or what would show that a file or a folder's files have changed."""
    path = Path(name).expanduser()
    files = [file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files] or name


def run_job(job: Job) -> Report | str:
    """Runs, continues or reads back the job, and audits it. Text says why it failed."""
    folder = job.folder
    options = {"recipe": job.recipe, "settings": job.settings, "task": job.task, **job.options}
    return audited(lambda: simulate(job.data, folder, resume=True, **options), folder)


def audited(start: Callable[[], Report], folder: Path) -> Report | str:
    try:
        report = start()
        problems = audit(folder).problems
    except USER_ERRORS as error:
        return " ".join(str(error).splitlines())
    except Exception as error:  # as in a user's own strategy; it would stop the sweep again on every try
        traceback.print_exc()
        return " ".join(f"{type(error).__name__}: {error}".splitlines())
    return f"its ledger does not reconcile: {problems[0]}" if problems else report
