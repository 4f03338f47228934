"""Requests and replies, as MessagePack arrays. `frames.PROTOCOL_VERSION` covers them."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from wire.codec import Coding
from wire.errors import ProtocolError
from wire.message_base import Message, Natural
from wire.meter import Traffic
from wire.secure.messages import Deal, SecureAnswer, SecureRequest
from wire.tasks import Correct, DeviceTask, Evaluate, FineTune, RunId, TrainAlone

MAX_RECORDS = 10_000_000
MAX_MODELS_HELD = 256
MAX_BOARD_NAME = 48
MAX_ORIGINS = 300  # with the most models held, they still fit the limit on a reply

Records = Annotated[int, Meta(ge=0, le=MAX_RECORDS)]
Digest = Annotated[bytes, Meta(min_length=8, max_length=8)]


class Holding(Message, frozen=True):
    """A model on a device, by the digests of the whole and of its four parts."""

    model: Digest
    graph: Digest
    mask: Digest
    scaler: Digest
    weights: Digest


class Delivery(Message, frozen=True):
    """The parts of a model that the device lacks. It takes the others from `base`, which it holds."""

    model: Digest
    base: Digest | None = None
    weights: bytes | None = None
    mask: bytes | None = None
    scaler: bytes | None = None
    graph: bytes | None = None


class Welcome(Message, frozen=True, tag=1):
    run: RunId
    task: dict[str, Any]  # the task file
    dataset: str | None  # which of the device's; None: the one that fits
    split: Literal["strict", "paper"]
    validation: bool
    seed: Natural
    coding: Coding = Coding()
    monitor: bool = False  # say what board this is, and send vitals after each training
    shots: Natural = 0  # windows of each class that a held-out subject may tune on
    allowance: Natural | None = None  # bytes that the run may still cost this device, from this request on
    # Session and exchange of the device's last reply that the ledger has: its count goes on from there.
    counted_to: tuple[int, int] | None = None


class Work(Message, frozen=True, tag=2):
    round: Natural
    query: Natural  # counts this device's queries within the round
    version: Natural  # of the device's memory, as last accepted
    task: DeviceTask
    models: list[Digest]
    deliveries: list[Delivery]
    forget: bool  # drop every model but those named


class Farewell(Message, frozen=True, tag=3):
    pass


class SecureWork(Work, frozen=True, tag=4):
    """The device keeps the result for a secure sum. It answers `Dealt`, or with no deal an empty `Result`."""

    deal: Deal | None = None
    by_records: bool = False
    relative: bool = False  # each loss less the first


class Choose(Work, frozen=True, tag=5):
    """The one count of its result is the position of the model with the least loss."""


Request = Welcome | Work | Farewell | SecureWork | Choose | SecureRequest


def is_open(task: DeviceTask) -> bool:
    """Whether it is answered in the clear under secure aggregation: with test scores, or with nothing."""
    return isinstance(task, Evaluate | TrainAlone | FineTune | Correct)


class Joined(Message, frozen=True, tag=1):
    train_records: Records
    test_records: Records
    snapshot: Digest  # of the windows, so that a resumed run notices other data
    held: Annotated[list[Holding], Meta(max_length=MAX_MODELS_HELD)]
    versions: Annotated[list[Natural], Meta(max_length=8)]
    board: Annotated[str, Meta(max_length=MAX_BOARD_NAME)]

    @property
    def origins(self) -> list[bytes]:
        return []


class JoinedWithOrigins(Joined, frozen=True, tag=4):
    """From a device whose data was imported. A message of its own, so that it costs the others no byte."""

    digests: Annotated[list[Digest], Meta(max_length=MAX_ORIGINS)]  # see replay.origins

    @property
    def origins(self) -> list[bytes]:
        return self.digests


class Result(Message, frozen=True, tag=2):
    version: Natural = 0
    gradient_evaluations: Natural = 0  # one for each record in each gradient
    vector: bytes = b""
    numbers: bytes = b""
    vitals: bytes = b""  # see wire.vitals
    counts: list[Natural] = msgspec.field(default_factory=list)


class Refusal(Message, frozen=True, tag=3):
    reason: Annotated[str, Meta(max_length=1000)]


Answer = Joined | JoinedWithOrigins | Result | Refusal | SecureAnswer


class Reply(Message, frozen=True):
    answer: Answer
    traffic: Traffic  # counted by the device since its previous reply, which is part of it
    continues: bool  # false if the count starts anew, as after a restart


_Decoded = TypeVar("_Decoded")
_REQUESTS: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_REPLIES = msgspec.msgpack.Decoder(Reply)


def encode(message: Request | Reply) -> bytes:
    return msgspec.msgpack.encode(message)


def decode_request(data: bytes) -> Request:
    return _decode(_REQUESTS, data)


def decode_reply(data: bytes) -> Reply:
    return _decode(_REPLIES, data)


def _decode(decoder: "msgspec.msgpack.Decoder[_Decoded]", data: bytes) -> _Decoded:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"garbled message: {error}") from None
