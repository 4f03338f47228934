"""The ledger's entries: one for each exchange, written from the messages as they really were."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from learn.model import Model
from wire.codec import NUMBER_BYTES, VALUE_BYTES
from wire.messages import Answer, Delivery, Joined, Result
from wire.meter import Traffic
from wire.vitals import Vitals

# Every byte belongs to one of these. The formula has a term for each of the first five.
TERMS = {
    "weight_values": VALUE_BYTES,
    "endpoint_gradients": VALUE_BYTES,
    "candidates": VALUE_BYTES,
    "control_variates": VALUE_BYTES,
    "losses": NUMBER_BYTES,
}
ITEMS = (
    *TERMS,
    "masks",
    "gradient_probes",
    "model_graph",
    "final_download",
    "scaling",
    "secure_aggregation",
    "monitoring",
    "control",
    "mqtt_framing",
    "keep_alive",
    "repeats",
)

# By task: the item of the weights that go down, and of the vector or numbers that come up.
_ITEMS_OF_TASK = {
    "Moments": ("control", "scaling"),
    "Train": ("weight_values", "weight_values"),
    "Probe": ("gradient_probes", "gradient_probes"),
    "Gradient": ("candidates", "endpoint_gradients"),
    "CurveStep": ("candidates", "endpoint_gradients"),
    "Centroid": ("candidates", "candidates"),
    "Violation": ("candidates", "losses"),
    "Losses": ("candidates", "losses"),
    "Correct": ("control_variates", "control"),
    "Variate": ("candidates", "control_variates"),
    "FineTune": ("final_download", "control"),
    "Evaluate": ("final_download", "control"),
    "TrainAlone": ("final_download", "control"),
    "Calibrate": ("final_download", "scaling"),
}


def items_of(task: str) -> tuple[str, str]:
    return _ITEMS_OF_TASK.get(task, ("control", "control"))


class Side(msgspec.Struct, omit_defaults=True, gc=False):
    """A request or a reply, as the coordinator measured it."""

    packets: int = 0  # bytes of the MQTT packets that carry it
    items: dict[str, int] = {}  # the same bytes, itemised
    values: int = 0  # that the formula charges, and that it carried
    skipped: int = 0  # values that the formula charges, but that did not travel


class Named(msgspec.Struct, array_like=True, frozen=True, gc=False):
    model: str
    mask: str
    size: int

    @classmethod
    def of(cls, model: Model) -> "Named":
        return cls(model.digests.model.hex(), model.digests.mask.hex(), model.mask.size)


class Entry(msgspec.Struct, gc=False):
    exchange: int
    round: int
    device: str
    task: str
    time: float
    session: int
    # An entry is written before its request is sent, so a crash leaves it "lost".
    outcome: Literal["answered", "refused", "lost", "absent"] = "lost"
    superseded: bool = False  # it was asked again, or its round was never committed
    models: list[Named] = []
    down: Side = msgspec.field(default_factory=Side)
    up: Side = msgspec.field(default_factory=Side)
    traffic: Traffic | None = None  # the device's own count
    continues: bool = False
    bound: int = 0  # if lost: the most that it can have cost
    gradient_evaluations: int = 0
    seconds: float = 0.0  # from the request to the last sign of the device's work on it
    trouble: str = ""  # why it failed
    vitals: Vitals | None = None


def request_side(
    task: str, sizes: tuple[int, int], deliveries: Sequence[Delivery], charged: Mapping[bytes, int]
) -> Side:
    """`charged`: the values that the formula charges, by model."""
    contents: Counter[str] = Counter()
    for delivery in deliveries:
        contents["model_graph"] += len(delivery.graph or b"")
        contents["masks"] += len(delivery.mask or b"")
        contents["scaling"] += len(delivery.scaler or b"")
        # A device that restarted within a round needs models again that the formula has already charged.
        item = items_of(task)[0]
        again = item in TERMS and delivery.model not in charged
        contents["repeats" if again else item] += len(delivery.weights or b"")
    side, sent = _side(sizes, contents), {one.model for one in deliveries if one.weights is not None}
    side.values = sum(values for model, values in charged.items() if model in sent)
    side.skipped = sum(values for model, values in charged.items() if model not in sent)
    return side


def reply_side(task: str, sizes: tuple[int, int], answer: Answer, accepted: bool, values: int) -> Side:
    """An answer is accepted only if it decodes to exactly the `values` that the formula charges."""
    contents: Counter[str] = Counter()
    if isinstance(answer, Result):
        contents[items_of(task)[1] if accepted else "repeats"] = len(answer.vector or answer.numbers)
        contents["monitoring"] = len(answer.vitals)
    elif isinstance(answer, Joined):
        contents["monitoring"] = len(answer.board.encode())
    side = _side(sizes, contents)
    side.values, side.skipped = (values, 0) if accepted else (0, values)
    return side


def _side(sizes: tuple[int, int], contents: Counter[str]) -> Side:
    payloads, packets = sizes
    # The message's own fields, and the frames' headers and tags.
    contents["control"] += payloads - contents.total()
    contents["mqtt_framing"] = packets - payloads
    return Side(packets, dict(+contents))
