"""`learn.levels.penalties` as part of an exported graph."""

from export.board.values import Numbers
from export.lowering import primitives
from export.lowering.tape import Value
from learn.layout import Floats
from learn.levels import NEAR
from learn.scaler import Scaler


def level_penalties(level: Value, usual: Floats, scaler: Scaler) -> Value:
    """`level` is [batch, channel, 1], in the sensor's units. The result is [batch, class]."""
    (classes, each, channels), batch = usual.shape, level.shape[0]
    mean, scale = (part[:, None] for part in scaler.mean_and_scale(channels))
    scaled = (level - Numbers.of(level.tape, mean)) / Numbers.of(level.tape, scale)
    away = scaled - Numbers.of(level.tape, usual.reshape(-1, channels).T.copy())
    nearness = -primitives.total(away * away, (1,)).reshape(batch, classes, each)
    return (NEAR - primitives.shared_maximum(nearness, (2,)).reshape(batch, classes)).emit("Log")
