"""Every setting of a run. docs/recipes.md explains the keys."""

import math
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from wire.codec import Coarseness, CodecName, Coding
from wire.tasks import Rate, Share, Size, Training

Sparsity = Annotated[float, Meta(ge=0, lt=1)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Steps = Annotated[int, Meta(ge=1, le=100)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Candidate = Literal[
    "previous",
    "anchor",
    "endpoints",
    "centroid",
    "descent",
    "safeguard",
    "calibration_centroid",
    "calibration_descent",
]

_MOST_STEPS = 150  # a device holds the model of each until the round ends

# These change how long a run waits, not what it learns, so a resumed run may set them anew.
PATIENCE_KEYS = ("quorum", "silence", "deadline", "wait_limit")


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    strategy: str = "fedavg"
    options: dict[str, Any] = msgspec.field(default_factory=dict)  # for a strategy of the user's own
    seed: Annotated[int, Meta(ge=0, lt=2**53)] = 42

    # Data
    split: Literal["strict", "paper"] = "strict"
    validation: bool = False
    features: bool = False
    dataset: str | None = None  # which of a board's data sets; None: the one that fits
    shots: Count = 0  # labelled windows of each class that a held-out subject fine-tunes on
    scaling: Literal["none", "pooled", "device"] = "pooled"
    partition: Literal["subjects", "iid", "dirichlet", "pooled"] = "subjects"  # of a simulation's windows
    dirichlet_alpha: Annotated[float, Meta(gt=0, le=1e6)] = 0.5

    # Model
    model: str = "paper-cnn"
    width: Annotated[int, Meta(ge=1, le=65_536)] | None = None
    init: str | None = None  # an earlier run's folder

    # Link
    codec: CodecName = "float32"
    step_up: Coarseness = 1.0
    step_down: Coarseness = 1.0
    device_budget: Annotated[int, Meta(ge=0, le=2**50)] = 0  # bytes; 0: none
    monitor: bool = True

    # Rounds and local training
    rounds: Count = 50
    planned_rounds: Count = 0  # what the phases are shares of, once a run is extended; 0: `rounds`
    cohort: Count = 10  # 0: every device
    sampling: Literal["random", "turns"] = "random"
    weighting: Literal["equal", "records"] = "equal"
    epochs: Size = 3
    batch: Size = 32
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: Rate = 1e-3
    final_rate: Share = 1.0  # of `learning_rate`, which falls to it along a cosine
    penalty: Rate = 0.0
    proximal: Rate = 0.0
    augment: Share = 0.0
    balance: Share = 0.0
    fine_tune_epochs: Count = 0
    fine_tune_rate: Rate | None = None  # None: `learning_rate`
    fine_tuning: Literal["plain", "personal"] = "plain"
    server_momentum: Sparsity = 0.0
    update_bound: Rate = 0.0  # 0: none

    # Candidates for the next model
    candidates: Annotated[tuple[Candidate, ...], Meta(min_length=1)] = ("anchor",)
    curve_steps: Steps = 3
    curve_rate: Rate = 0.04
    curve_tolerance: Rate = 0.02
    curve_path_weight: Rate = 1.0
    curve_stiffness: Rate = 1e-3
    descent_steps: Steps = 5
    calibration_data: str | None = None  # None: what a simulation's task reserves
    calibration_records: Size = 128
    calibration_steps: Annotated[int, Meta(ge=0, le=100)] = 1
    calibration_rate: Rate = 0.4
    calibration_guard: bool = False

    # CA-AFP
    clusters: Size = 1
    warm_up_share: Share = 0.3
    cluster_share: Share = 0.3
    pruning: Literal["weights", "global", "channels"] = "weights"
    sparsity: Sparsity = 0.0
    start_sparsity: Sparsity | None = None  # None: the target, from the first mask on
    churn: Share = 0.05
    prune_until: Share = 1.0  # of the rounds
    mask_interval: Size = 5
    score_weights: tuple[Rate, Rate, Rate] = (0.5, 0.25, 0.25)

    # ClusterFL
    cluster_interval: Size = 5
    admm_rho: Rate = 5e-3
    admm_beta: Rate = 5e-4

    # Patience
    quorum: Annotated[float, Meta(gt=0, le=1)] = 0.5
    silence: Seconds = 120.0
    deadline: Seconds = 3600.0
    wait_limit: Seconds = 86_400.0

    secure_aggregation: bool = False
    secure_minimum: Annotated[int, Meta(ge=3, le=1_000_000)] = 3

    def __post_init__(self) -> None:
        if self.secure_aggregation and 0 < self.cohort < self.secure_minimum:
            raise ValueError("under `secure_aggregation`, `cohort` must be at least `secure_minimum`")
        if self.strategy in ("fedavg", "scaffold") and (self.clusters > 1 or self.sparsity > 0):
            raise ValueError('`clusters` and `sparsity` need strategy = "ca-afp"')
        if self.strategy in ("fedsnip", "efficientfl") and self.clusters > 1:
            raise ValueError(f"{self.strategy} has one model, so `clusters` must be 1")
        if self.strategy == "efficientfl" and self.server_momentum:
            raise ValueError("efficientfl picks its filters anew each round: set `server_momentum` to 0")
        if self.partition == "pooled" and self.shots:
            raise ValueError("under the pooled partition `shots` would be taken from everyone's test windows")
        if self.strategy == "clusterfl" and (self.sparsity > 0 or self.admm_rho <= 4 * self.admm_beta):
            raise ValueError("clusterfl takes no `sparsity`, and diverges unless `admm_rho` > 4·`admm_beta`")
        if self.strategy == "scaffold" and self.optimiser != "sgd":
            raise ValueError('scaffold works out its variates from plain steps: set optimiser = "sgd"')
        if self.needs_records and self.strategy not in ("fedavg", "fedsnip"):
            raise ValueError('the calibration candidates need strategy = "fedavg" or "fedsnip"')
        if self.strategy == "ca-afp" and self.warm_up_share + self.cluster_share >= 1:
            raise ValueError("`warm_up_share` and `cluster_share` must add up to less than 1")
        if (self.start_sparsity or 0) > self.sparsity:
            raise ValueError("`start_sparsity` is above `sparsity`")
        if "descent" in self.candidates and self.curve_steps * self.descent_steps > _MOST_STEPS:
            raise ValueError(f"`curve_steps` times `descent_steps` may be at most {_MOST_STEPS}")
        if self.rounds == 0 and self.fine_tune_epochs == 0:
            raise ValueError("with no `rounds` and no `fine_tune_epochs` nothing would be trained")

    @property
    def needs_records(self) -> bool:
        """Whether the coordinator must hold labelled records of its own."""
        return any(name.startswith("calibration_") for name in self.candidates)

    @property
    def coding(self) -> Coding:
        return (
            Coding(self.codec, self.step_up, self.step_down) if self.codec == "delta" else Coding(self.codec)
        )

    def in_round(self, number: int) -> "Recipe":
        """With that round's learning rate. The rounds that extend a run have a cosine of their own."""
        planned = self.planned_rounds or self.rounds
        first, last = (1, planned) if number <= planned else (planned + 1, self.rounds)
        cosine = (1 + math.cos(math.pi * (number - first) / max(last - first, 1))) / 2
        share = self.final_rate + (1 - self.final_rate) * cosine
        return (
            self
            if self.final_rate == 1
            else msgspec.structs.replace(self, learning_rate=self.learning_rate * share)
        )

    def tuning(self, epochs: int, rate: float | None = None) -> Training:
        """For a model that stays on its device."""
        rate = self.learning_rate if rate is None else rate
        return msgspec.structs.replace(
            self.training(epochs=epochs), rate=rate, personal=self.fine_tuning == "personal"
        )

    def training(self, *, epochs: int | None = None, proximal: float = 0.0) -> Training:
        return Training(
            epochs or self.epochs,
            self.batch,
            self.optimiser,
            self.learning_rate,
            self.penalty,
            proximal,
            self.augment,
            self.balance,
        )
