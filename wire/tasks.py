"""What a device can be asked to do with the models that a request names.

A task's result is a vector (under the model's mask unless said otherwise), a few numbers, some
counts, or nothing. L is the mean cross-entropy on all training windows, with dropout off, plus
(penalty/2)·‖w‖².
"""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

Size = Annotated[int, Meta(ge=1, le=1_000_000)]
RunId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8,32}\Z")]
Rate = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(ge=0, le=1)]


# The vector that a task returns. A lossy codec sends weights as their difference from the model received.
Returns = Literal["nothing", "weights", "gradient", "dense gradient"]


class _Task(Struct, frozen=True, array_like=True, omit_defaults=True):
    returns: ClassVar[Returns] = "nothing"


class Training(Struct, frozen=True, array_like=True, omit_defaults=True):
    """How to run local epochs. The optimiser starts afresh each time."""

    epochs: Size
    batch: Size
    optimiser: Literal["adam", "sgd"]
    rate: Rate
    penalty: Rate = 0.0
    proximal: Rate = 0.0  # pulls towards the model received
    augment: Share = 0.0
    balance: Share = 0.0
    personal: bool = False  # see learn.personal, which takes only the epochs, the rate and `augment`


class Moments(_Task, frozen=True, tag=1):
    """Numbers: each channel's mean, then each channel's mean square, over the training windows."""


class Train(_Task, frozen=True, tag=2):
    """Vector: the trained weights. Numbers: the mean loss of the last epoch's batches."""

    returns: ClassVar[Returns] = "weights"
    training: Training
    keep: bool = False  # remember the result, for the later tasks of this round
    corrected: bool = False  # add what this round's `Correct` left to every gradient


class Probe(_Task, frozen=True, tag=3):
    """Vector: the gradient on one batch, with dropout off, at pruned positions too."""

    returns: ClassVar[Returns] = "dense gradient"
    batch: Size
    magnitude: bool = False  # its absolute values instead


class Gradient(_Task, frozen=True, tag=4):
    """Vector: the gradient of L."""

    returns: ClassVar[Returns] = "gradient"
    penalty: Rate = 0.0


class CurveStep(_Task, frozen=True, tag=5):
    """Moves the control of the curve from the kept weights to the model. Vector: the endpoint gradient."""

    returns: ClassVar[Returns] = "gradient"
    rate: Rate
    tolerance: Rate
    path_weight: Rate
    stiffness: Rate
    penalty: Rate = 0.0


class Centroid(_Task, frozen=True, tag=6):
    """Vector: the mean of the kept weights, the curve's control and the model."""

    returns: ClassVar[Returns] = "weights"


class Violation(_Task, frozen=True, tag=7):
    """Numbers: how far L exceeds its tolerance at the curve's end, and at its worst sampled point."""

    tolerance: Rate
    penalty: Rate = 0.0


class Losses(_Task, frozen=True, tag=8):
    """Numbers: L of each model named."""

    penalty: Rate = 0.0


class FineTune(_Task, frozen=True, tag=9):
    """Stores the model on the device as its own, after training it if it can. Nothing is returned."""

    training: Training | None


class Evaluate(_Task, frozen=True, tag=10):
    """Counts: the test windows' confusion matrix, row by row, then the number of zero kernel weights."""

    personal_from: RunId | None = None  # score the model that this run left on the device instead


class Calibrate(_Task, frozen=True, tag=11):
    """Numbers: the coarse range of each activation over the training windows, for int8."""


class TrainAlone(_Task, frozen=True, tag=12):
    """Trains the model, and counts as `Evaluate` does. The weights are neither sent nor kept."""

    training: Training


class Correct(_Task, frozen=True, tag=13):
    """Keeps the model's weights, less the device's control variate, as a correction. Nothing is returned."""


class Variate(_Task, frozen=True, tag=14):
    """Renews the device's control variate. Vector: that variate, or how it changed.

    It is the mean gradient of this round's corrected `training` from the model, or with none, that of L.
    """

    returns: ClassVar[Returns] = "gradient"
    training: Training | None
    change: bool = False
    penalty: Rate = 0.0


DeviceTask = (
    Moments
    | Train
    | Probe
    | Gradient
    | CurveStep
    | Centroid
    | Violation
    | Losses
    | FineTune
    | Evaluate
    | Calibrate
    | TrainAlone
    | Correct
    | Variate
)
