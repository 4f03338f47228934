"""What a dashboard reads of a board's prediction, as JSON."""

from typing import Annotated

import msgspec

_Text = Annotated[str, msgspec.Meta(max_length=200)]


class SharedPrediction(msgspec.Struct, omit_defaults=True):
    label: _Text
    confidence: Annotated[float, msgspec.Meta(ge=0, le=1)]
    model: _Text
    truth: _Text | None = None
