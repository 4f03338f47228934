"""What the plain and the secure messages have in common."""

from typing import Annotated

from msgspec import Meta, Struct

Natural = Annotated[int, Meta(ge=0, le=2**53)]


class Message(Struct, frozen=True, array_like=True, omit_defaults=True):
    pass
