"""The requests and answers of a secure sum. Their tags go on from those of `wire.messages`.

A bitmap has a bit for each device of the cohort. Whatever is meant for, or comes from, several neighbours
is joined in the cohort's order.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated

from msgspec import Meta, msgpack

from wire.errors import ProtocolError
from wire.message_base import Message, Natural

LEAST_MINIMUM = 3  # in a sum of two, each device knows the other's part
MAX_COHORT = 100_000

KEY_BYTES = 32
SECRET_BYTES = 16  # also of a share
SEALED_BYTES = 2 * SECRET_BYTES + 16
VOUCHER_BYTES = 8  # a forger has one try: a wrong voucher ends the sum
UNUSABLE = b"-"  # as a pledge: no set of devices will do

Key = Annotated[bytes, Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]
Signature = Annotated[bytes, Meta(min_length=64, max_length=64)]
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,32}\Z")]
Positive = Annotated[int, Meta(ge=1, le=2**53)]
Exponent = Annotated[int, Meta(ge=-512, le=512)]
Width = Annotated[int, Meta(ge=0, le=64)]


class Card(Message, frozen=True):
    """A device's key for this run, and the chain that ties it to the fleet's authority."""

    name: Name
    identity: Key
    certificate: Signature
    channel: Key
    signature: Signature


class Output(Message, frozen=True):
    """How one function of the vector is rounded."""

    name: Annotated[str, Meta(max_length=16)]
    levels: Annotated[int, Meta(ge=1, le=2**30)]  # steps from zero to the range, at an average weight
    bits: Annotated[int, Meta(ge=2, le=62)]
    ranges: list[Exponent]  # for each segment, as a power of 2^(1/4)


class Encoding(Message, frozen=True):
    """One for all devices of a sum."""

    total_weight: Positive
    segments: list[Natural]  # the vector's lengths, tensor by tensor
    outputs: Annotated[list[Output], Meta(max_length=4)]
    whole_bits: Width  # of each number
    fraction_bits: Width
    bound: Annotated[float, Meta(ge=0, le=1e6)] = 0  # the recipe's `update_bound`


class Introduce(Message, frozen=True, tag=16):
    pass


class Deal(Message, frozen=True, tag=17):
    """Share out new secrets for the result of the latest work."""

    serial: Natural  # grows, so that nothing from an earlier sum can be played again
    cohort: Annotated[list[Name], Meta(max_length=MAX_COHORT)]  # sorted
    minimum: Natural
    cards: list[Card]  # that the device needs and has not been given


class MaskInput(Message, frozen=True, tag=18):
    members: bytes  # bitmap of those who go on
    exact: bool  # the sum may be unmasked only if all of them are in it
    dealings: bytes  # each neighbour's key, and its sealed shares for this device
    encoding: Encoding


class Confirm(Message, frozen=True, tag=19):
    """Sent only if a member's masked input is missing."""

    survivors: bytes  # bitmap
    vouchers: bytes  # from their `Masked`


class Unmask(Message, frozen=True, tag=20):
    vouching: bytes  # bitmap
    vouchers: bytes  # from their latest answers


class Introduced(Message, frozen=True, tag=16):
    card: Card


class Dealt(Message, frozen=True, tag=17):
    key: Key  # for this sum's pairwise masks
    sealed: bytes
    version: Natural = 0
    gradient_evaluations: Natural = 0
    pledge: Annotated[bytes, Meta(max_length=16)] = b""  # names the only set that it may be summed with


class Masked(Message, frozen=True, tag=18):
    value: bytes
    vouchers: bytes


class Confirmed(Message, frozen=True, tag=19):
    vouchers: bytes


class Shares(Message, frozen=True, tag=20):
    """One for itself and each neighbour among the members: of a survivor's own mask, or of another's key."""

    shares: bytes


SecureRequest = Introduce | Deal | MaskInput | Confirm | Unmask
SecureAnswer = Introduced | Dealt | Masked | Confirmed | Shares


def digest_of(*parts: object) -> bytes:
    return hashlib.sha256(msgpack.encode(parts)).digest()


def names_digest(names: Iterable[str]) -> bytes:
    return digest_of(*sorted(names))[:16]


def to_bitmap(chosen: Collection[str], cohort: Sequence[str]) -> bytes:
    bits = sum(1 << position for position, name in enumerate(cohort) if name in chosen)
    return bits.to_bytes((len(cohort) + 7) // 8, "little")


def from_bitmap(bitmap: bytes, cohort: Sequence[str]) -> frozenset[str]:
    bits = int.from_bytes(bitmap, "little")
    if len(bitmap) != (len(cohort) + 7) // 8 or bits >> len(cohort):
        raise ProtocolError("a bitmap does not fit the cohort")
    return frozenset(name for position, name in enumerate(cohort) if bits >> position & 1)


def by_name(data: bytes, names: Sequence[str], size: int) -> dict[str, bytes]:
    if len(data) != len(names) * size:
        raise ProtocolError(f"expected {size} bytes for each of {len(names)} devices, got {len(data):,}")
    return {name: data[position * size : (position + 1) * size] for position, name in enumerate(names)}
