"""The coordinator's part in one sum: it passes messages on, adds masked inputs, and removes the masks."""

from collections.abc import Collection, Iterable

from wire.errors import ProtocolError
from wire.secure import masks, shamir
from wire.secure.messages import (
    SEALED_BYTES,
    SECRET_BYTES,
    VOUCHER_BYTES,
    Confirm,
    Confirmed,
    Deal,
    Dealt,
    Encoding,
    Masked,
    MaskInput,
    Shares,
    Unmask,
    by_name,
    to_bitmap,
)
from wire.secure.party import graph_of


class SumFailed(Exception):
    """The sum cannot be had. Nothing was unmasked."""

    may_pass = True  # if the devices that it lost come back


class Collector:
    """An `add_` method that raises has changed nothing, and its device counts as dropped."""

    def __init__(self, deal: Deal) -> None:
        self.graph = graph_of(deal)
        self._keys: dict[str, bytes] = {}
        self._sealed: dict[str, dict[str, bytes]] = {}  # by sender, then receiver, like the vouchers
        self._vouchers: dict[str, dict[str, bytes]] = {}
        self._shares: dict[str, dict[str, bytes]] = {}  # by holder, then owner
        self._members: frozenset[str] = frozenset()
        self.survivors: set[str] = set()  # whose inputs are in the sum
        self._total = self._size = 0
        self._exact = False

    @property
    def dealers(self) -> Collection[str]:
        return self._keys.keys()

    def add_dealt(self, name: str, dealt: Dealt) -> None:
        self._sealed[name] = by_name(
            dealt.sealed, self.graph.neighbours(name, self.graph.point), SEALED_BYTES
        )
        self._keys[name] = dealt.key

    def ask_to_mask(
        self, members: Iterable[str], exact: bool, encoding: Encoding, size: int
    ) -> dict[str, MaskInput]:
        """`size` is the length of an encoded input."""
        self._members, self._exact, self._size = frozenset(members), exact, size
        self._require_enough(self._members, "dealt")
        bitmap = to_bitmap(self._members, self.graph.cohort)

        def dealings(name: str) -> bytes:
            neighbours = self.graph.neighbours(name, self._members)
            return b"".join(self._keys[other] + self._sealed[other][name] for other in neighbours)

        return {name: MaskInput(bitmap, exact, dealings(name), encoding) for name in sorted(self._members)}

    def add_masked(self, name: str, masked: Masked) -> None:
        if len(masked.value) != self._size:
            raise ProtocolError(f"expected {self._size:,} masked bytes, got {len(masked.value):,}")
        self._vouchers[name] = by_name(
            masked.vouchers, self.graph.neighbours(name, self._members), VOUCHER_BYTES
        )
        self._total += int.from_bytes(masked.value, "little")
        self.survivors.add(name)

    def ask_to_confirm(self) -> dict[str, Confirm]:
        """Nothing, if no member dropped."""
        if self.survivors == self._members:
            return {}
        if self._exact:
            missing = ", ".join(sorted(self._members - self.survivors))
            raise SumFailed(f"it may be unmasked only with all its devices, and lacks {missing}")
        self._require_enough(self.survivors, "sent their input")
        bitmap = to_bitmap(self.survivors, self.graph.cohort)
        requests = {name: Confirm(bitmap, self._vouchers_for(name)) for name in sorted(self.survivors)}
        self._vouchers = {}
        return requests

    def add_confirmed(self, name: str, confirmed: Confirmed) -> None:
        neighbours = self.graph.neighbours(name, self.survivors)
        self._vouchers[name] = by_name(confirmed.vouchers, neighbours, VOUCHER_BYTES)

    def ask_to_unmask(self) -> dict[str, Unmask]:
        self._require_enough(self._vouchers, "confirmed")
        bitmap = to_bitmap(self._vouchers, self.graph.cohort)
        return {name: Unmask(bitmap, self._vouchers_for(name)) for name in sorted(self._vouchers)}

    def add_shares(self, name: str, shares: Shares) -> None:
        self._shares[name] = by_name(shares.shares, self.graph.holders(name, self._members), SECRET_BYTES)

    def total(self) -> bytes:
        """The sum of the survivors' inputs."""
        self._require_enough(self._shares, "gave their shares")
        total = self._total
        for name in self._members:
            secret = self._secret_of(name)
            if name in self.survivors:
                total -= masks.own_mask(secret, self._size)
                continue
            key = masks.pairing_key(secret)
            for other in self.graph.neighbours(name, self.survivors):
                total += masks.pair_mask(name, key, other, self._keys[other], self._size)
        return masks.wrapped(total, self._size).to_bytes(self._size, "little")

    def _secret_of(self, name: str) -> int:
        holders = self.graph.holders(name, self._shares)[: self.graph.threshold]
        return shamir.recover(
            {
                self.graph.point[holder]: int.from_bytes(self._shares[holder][name], "little")
                for holder in holders
            }
        )

    def _vouchers_for(self, name: str) -> bytes:
        return b"".join(self._vouchers[other][name] for other in self.graph.neighbours(name, self._vouchers))

    def _require_enough(self, remaining: Collection[str], did: str) -> None:
        if not self.graph.is_enough(remaining):
            raise SumFailed(f"only {len(remaining)} of {len(self.graph.cohort)} devices {did}")
