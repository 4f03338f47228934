"""A run as the API, the page and the tables show it. Accuracies are in percent, times in Unix seconds."""

from dataclasses import dataclass, field
from typing import Any, Literal

from coordinator.monitoring.status import Attendance, Stage

RunState = Stage | Literal["pausing", "stopping", "interrupted"]
DeviceState = Attendance | Literal["finished", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Spread:
    """Accuracy over devices."""

    devices: int
    mean: float
    std: float
    worst: float
    worst_device: str


@dataclass(frozen=True, kw_only=True)
class Notice:
    time: float
    text: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """Of the models that the devices ended with."""

    accuracy: Spread
    held_out: Spread | None  # of subjects who never trained, if `accuracy` is of others
    macro_balanced: float
    macro_f1: float
    confusion: list[list[int]]  # [true][predicted], pooled over the devices


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    name: str
    state: RunState
    live: bool  # a coordinator is at work on it
    error: str
    phase: str
    rounds: int
    rounds_asked: int  # more than `rounds` if they did not fit `device_budget`
    rounds_completed: int
    seconds_left: float | None
    devices_wanted: int
    devices_asked: int
    device_states: dict[str, int]
    accuracy: Spread | None  # the latest round's
    result: Result | None
    sparsity: float | None
    measured_bytes: int
    formula_bytes: int
    catching_up: float | None  # the share of a long ledger that has been read, until all has
    warnings: list[Notice]
    data: str
    synthetic: bool
    scored_on: str
    labels: list[str]
    recipe_name: str
    recipe: dict[str, Any]
    versions: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class ClusterRound:
    devices: int
    loss: float | None
    candidates: dict[str, float | None]  # each one's loss
    chosen: str | None
    pruned: int
    regrown: int


@dataclass(frozen=True, kw_only=True)
class Round:
    round: int
    phase: str
    seconds: float
    loss: float | None
    accuracy: Spread | None  # of the model that the round began with, on the devices that trained
    measured_bytes: int
    formula_bytes: int
    clusters: list[ClusterRound]


@dataclass(kw_only=True)
class Device:
    name: str
    state: DeviceState = "unknown"
    cluster: int | None = None
    board: str = ""
    train_records: int | None = None
    test_records: int | None = None
    accuracy: float | None = None  # final once the run is scored, else from its latest training
    last_contact: float | None = None
    training_seconds: float | None = None
    memory_mb: float | None = None
    celsius: float | None = None
    bytes_down: int = 0
    bytes_up: int = 0
    last_error: str = ""
    last_error_round: int | None = None
    flagged: str = ""


@dataclass(frozen=True, kw_only=True)
class LedgerLine:
    """Bytes of one kind. Only the formula's terms have `formula` and `skipped`."""

    item: str
    down: int
    up: int
    measured: int
    formula: int | None
    skipped: int | None


@dataclass(frozen=True, kw_only=True)
class Layer:
    name: str
    weights: int  # before any pruning
    sparsity: float
    pruned: int  # over all mask updates
    regrown: int


@dataclass(frozen=True, kw_only=True)
class Cluster:
    cluster: int
    model: str  # its name as a download
    sha256: str
    layers: list[Layer]


@dataclass(frozen=True, kw_only=True)
class Picture:
    """A run at one moment."""

    run: Run
    rounds: list[Round] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)
    ledger: list[LedgerLine] = field(default_factory=list)
    clusters: list[Cluster] = field(default_factory=list)
