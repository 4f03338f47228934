"""Tensors as bytes. Every codec carries only the values that a mask keeps."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from wire.codec.delta import Delta
from wire.codec.floats import NUMBER_BYTES, VALUE_BYTES, Codec, Float16, decode_numbers, encode_numbers

__all__ = ["NUMBER_BYTES", "VALUE_BYTES", "Codec", "Coding", "decode_numbers", "encode_numbers"]

CodecName = Literal["float32", "float16", "delta"]
Coarseness = Annotated[float, Meta(ge=0.001, le=8)]


class Coding(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A run's codec, as it is announced to the devices."""

    name: CodecName = "float32"
    step_up: Coarseness = 1.0
    step_down: Coarseness = 1.0

    def codec(self) -> Codec:
        if self.name == "delta":
            return Delta(self.step_up, self.step_down)
        return Float16() if self.name == "float16" else Codec()
