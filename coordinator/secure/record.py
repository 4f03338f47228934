"""What a run remembers of its secure sums."""

import msgspec


class SecureTotals(msgspec.Struct):
    sums: int = 0  # unmasked
    failed: int = 0  # given up, with nothing unmasked
    values: int = 0  # that devices put into the sums
    clipped: int = 0  # of those, cut to the announced range
    bounded: int = 0  # updates that their device cut to `update_bound`


class SecureRecord(msgspec.Struct):
    """Committed with each round, so that a resumed run announces the same ranges."""

    totals: SecureTotals = msgspec.field(default_factory=SecureTotals)
    peaks: dict[str, list[float]] = {}  # by task and tensor: the devices' mean largest value, of late
    rate: float = 0  # of the latest training
