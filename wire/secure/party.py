"""One device's part in one sum: deal, mask, confirm if anyone dropped, unmask. Each step happens once."""

from collections.abc import Collection, Iterable

from wire.errors import ProtocolError
from wire.secure import masks, shamir
from wire.secure.graph import Graph
from wire.secure.identity import Peers
from wire.secure.messages import (
    KEY_BYTES,
    LEAST_MINIMUM,
    SEALED_BYTES,
    SECRET_BYTES,
    VOUCHER_BYTES,
    Confirm,
    Confirmed,
    Deal,
    Masked,
    MaskInput,
    Shares,
    Unmask,
    by_name,
    digest_of,
    from_bitmap,
)


def graph_of(deal: Deal) -> Graph:
    return Graph(deal.cohort, deal.minimum, str(deal.serial).encode())


class Party:
    """`question` stands for what was asked. Shares open only between devices that were asked the same."""

    def __init__(self, peers: Peers, deal: Deal, question: bytes, minimum: int = LEAST_MINIMUM) -> None:
        self._name, cohort = peers.card.name, deal.cohort
        if self._name not in cohort or cohort != sorted(set(cohort)):
            raise ProtocolError("a cohort must be sorted, name each device once, and include this one")
        if min(deal.minimum, len(cohort)) < (minimum := max(minimum, LEAST_MINIMUM)):
            raise ProtocolError(f"this board takes part only in sums of {minimum} devices or more")
        peers.begin(deal.serial)
        for card in deal.cards:
            peers.meet(card)
        self._graph = graph = graph_of(deal)
        self._require_enough(cohort)
        self._id = digest_of(question, deal.serial, cohort, deal.minimum)
        met = {name: peers.channel(name) for name in graph.acquaintances(self._name)}
        self._channels = {name: met[name] for name in graph.neighbours(self._name, graph.point)}

        self._own_secret, pairing_secret = shamir.new_secret(), shamir.new_secret()
        self._pairing_key = masks.pairing_key(pairing_secret)
        self.key = self._pairing_key.public_key().public_bytes_raw()
        holders = graph.holders(self._name, graph.point)
        of_own, of_pairing = (
            map(masks.secret_bytes, shamir.share(secret, graph.threshold, [graph.point[h] for h in holders]))
            for secret in (self._own_secret, pairing_secret)
        )
        dealt = {
            holder: own + pairing for holder, own, pairing in zip(holders, of_own, of_pairing, strict=True)
        }
        self.sealed = b"".join(
            channel.seal(dealt[name], self.key, self._id) for name, channel in self._channels.items()
        )
        self._held = {self._name: dealt[self._name]}
        self._next = {"mask"}
        self.members = self.survivors = frozenset[str]()

    def members_of(self, request: MaskInput) -> frozenset[str]:
        return from_bitmap(request.members, self._graph.cohort)

    def mask(self, request: MaskInput, value: bytes) -> Masked:
        self._step("mask")
        self.members = self.survivors = self.members_of(request)
        self._require_enough(self.members)
        neighbours = self._graph.neighbours(self._name, self.members)
        total = int.from_bytes(value, "little") + masks.own_mask(self._own_secret, len(value))
        for name, dealing in by_name(request.dealings, neighbours, KEY_BYTES + SEALED_BYTES).items():
            key = dealing[:KEY_BYTES]
            self._held[name] = self._channels[name].open(dealing[KEY_BYTES:], key, self._id)
            total += masks.pair_mask(self._name, self._pairing_key, name, key, len(value))
        self._view = digest_of(self._id, request.members, request.exact, request.encoding)
        self._next = {"unmask"} if request.exact else {"confirm", "unmask"}
        masked = masks.wrapped(total, len(value)).to_bytes(len(value), "little")
        return Masked(masked, self._vouchers(neighbours))

    def confirm(self, request: Confirm) -> Confirmed:
        self._step("confirm")
        survivors = from_bitmap(request.survivors, self._graph.cohort)
        if not survivors < self.members:
            raise ProtocolError("the survivors must be some of the members")
        self._require_enough(survivors)
        self._check(request.vouchers, survivors)
        self.survivors, self._view = survivors, digest_of(self._view, request.survivors)
        self._next = {"unmask"}
        return Confirmed(self._vouchers(self._graph.neighbours(self._name, survivors)))

    def unmask(self, request: Unmask) -> Shares:
        """Without a confirmation, every member must have vouched, and no key's share is given.

        A device that goes that way confirms nothing later. So if a threshold confirms that a member dropped,
        too few are left to give away its own mask too.
        """
        self._step("unmask")
        vouching = from_bitmap(request.vouching, self._graph.cohort)
        if not vouching <= self.survivors or (self.survivors == self.members and vouching != self.members):
            raise ProtocolError("a device that dropped must first be confirmed as such")
        self._require_enough(vouching)
        self._check(request.vouchers, vouching)
        return Shares(
            b"".join(
                self._held[name][:SECRET_BYTES] if name in self.survivors else self._held[name][SECRET_BYTES:]
                for name in self._graph.holders(self._name, self.members)
            )
        )

    def _step(self, step: str) -> None:
        """A step that fails is the last."""
        allowed, self._next = self._next, set()
        if step not in allowed:
            raise ProtocolError(
                f"this device will not {step} now: it gives one kind of share of a peer, once"
            )

    def _require_enough(self, remaining: Collection[str]) -> None:
        if self._name not in remaining or not self._graph.is_enough(remaining):
            raise ProtocolError(f"these {len(remaining)} devices are too few for this sum, or lack this one")

    def _vouchers(self, neighbours: Iterable[str]) -> bytes:
        return b"".join(self._channels[name].vouch(self._view) for name in neighbours)

    def _check(self, vouchers: bytes, among: Collection[str]) -> None:
        for name, voucher in by_name(
            vouchers, self._graph.neighbours(self._name, among), VOUCHER_BYTES
        ).items():
            self._channels[name].check(voucher, self._view)
