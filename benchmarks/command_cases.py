"""What benchmarks/commands.py times, in order: a case may use what an earlier one wrote."""

import json
import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.request import ProxyHandler, build_opener

Process = subprocess.Popen[str]


@dataclass(frozen=True)
class Size:
    devices: int
    samples: int  # of all devices together
    rounds: int
    trainings: int  # in all rounds together

    @property
    def cohort(self) -> int:
        return min(self.devices, max(1, round(self.trainings / self.rounds)))


@dataclass(frozen=True)
class Case:
    name: str
    line: str  # for sh, where $SF is the program and $PY is Python
    writes: str = "out"  # removed beforehand
    before: str = ""  # not timed
    beside: str = ""  # a server that runs meanwhile
    until: Callable[[Process], object] | None = None  # returns when the command is to be interrupted
    grows: bool = True  # False if its input has no size


def wait_for(process: Process, pattern: str) -> re.Match[str]:
    assert process.stdout
    lines = []
    for line in process.stdout:
        if found := re.search(pattern, line):
            return found
        lines.append(line)
    raise SystemExit(f"{process.args} never said {pattern!r}:\n{''.join(lines[-10:])}")


def _fetched(*paths: str) -> Callable[[Process], None]:
    def until(server: Process) -> None:
        url, fetch = wait_for(server, r"http://[\d.:]+")[0], build_opener(ProxyHandler({})).open
        while json.load(fetch(f"{url}/api/run"))["catching_up"] is not None:
            time.sleep(0.02)
        for path in paths:
            fetch(url + path).read()

    return until


def cases(size: Size, seed: int, port: int) -> list[Case]:
    settings = f"--set rounds={size.rounds} --set cohort={size.cohort} --set seed={seed}"
    short = "--set epochs=1 --set fine_tune_epochs=1 --set fine_tuning=plain"  # training is timed elsewhere
    last = size.rounds - max(2, size.rounds // 10)
    resume, serve = "$SF simulate --data shards --resume --out run", "$SF serve run --http 127.0.0.1:0"
    boards = " ".join(f"b{number}" for number in range(size.devices))
    state = "$(ls -d run/devices/* | head -n 1)"
    return [
        Case("`import sparsefleet`", "$PY -c 'import sparsefleet'", grows=False),
        Case("`--help`", "$SF --help", grows=False),
        Case("`doctor`", "$SF doctor", grows=False),
        Case("`data import`", "$SF data import csv --person-from file --out out"),
        Case("`data record`", "cat csv/* | $SF data record --task shards/task.toml --out out --max-size 1G"),
        Case("`data info`", "$SF data info shards"),
        Case("`data info --partition dirichlet`", "$SF data info shards --partition dirichlet"),
        Case("`data split`", f"$SF data split shards --devices {size.devices // 2} --out out"),
        Case("`plan --data`", f"$SF plan --data shards {settings}"),
        Case(
            "`simulate`, until interrupted",
            f"$SF simulate --data shards --out stopped {settings} {short}",
            writes="stopped",
            until=lambda process: wait_for(process, rf"^round +{last}/"),
        ),
        Case("`simulate --resume` of that", resume, writes="run", before="cp -r stopped run"),
        Case("`simulate --resume`, finished", resume),
        Case(
            "`reproduce`, one round of 4 devices",
            f"$SF reproduce --data shards --recipes default --seeds {seed} --out out {short} "
            "--set rounds=1 --set cohort=4",
        ),
        Case("`audit`", "$SF audit run"),
        Case("`audit --by all`", "$SF audit run --by all"),
        Case("`report --csv`", "$SF report run --out out/report.html --csv out"),
        Case("`tables()`", """$PY -c 'import sparsefleet; sparsefleet.tables("run")'"""),
        Case("`serve`, until the page has loaded", serve, until=_fetched("/", "/api/devices", "/metrics")),
        Case("`serve`, until a model is downloaded", serve, until=_fetched("/api/models/shared")),
        Case("`export`, ONNX with int8", "$SF export run --out out"),
        Case("`export`, TFLite with int8", "$SF export run --format tflite --out out"),
        Case("`replay --all`, flat out", "$SF replay run --data shards --all --speed max --quiet --out out"),
        Case("`replay --send`, flat out", "$SF replay --data shards --all --speed max --send - >/dev/null"),
        Case("`evaluate`", "$SF evaluate run --data shards --local-epochs 1", writes="run/evaluations"),
        Case("`model list`", f"$SF model list --state {state}", grows=False),
        Case("`model pin`", f"$SF model pin --state {state}", grows=False),
        Case("`fleet init`", f"$SF fleet init --host 127.0.0.1 --port {port}", writes="fleet", grows=False),
        Case(
            "`fleet add` of every board",
            f"$SF fleet add {boards}",
            writes="fleet",
            before=f"$SF fleet init --host 127.0.0.1 --port {port}",
        ),
        Case("`fleet renew` of one", "$SF fleet renew b0"),
        Case("`fleet revoke` of one", "$SF fleet revoke b1"),
        Case("`fleet delegate`", "$SF fleet delegate out"),
        Case("`fleet status --wait 1`", "$SF fleet status --wait 1", beside="$SF fleet serve"),
    ]
