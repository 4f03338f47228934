"""From a fleet's authority to a private channel between two boards, by way of the coordinator."""

import hashlib
import hmac

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from wire.errors import ProtocolError
from wire.secure.credentials import Credentials
from wire.secure.masks import agree, derive
from wire.secure.messages import KEY_BYTES, VOUCHER_BYTES, Card, digest_of

# Devices without a bundle certify themselves with this. It is no secret, so their cards prove nothing.
OPEN_AUTHORITY = hashlib.sha256(b"sparsefleet open authority").digest()

_NONCE_BYTES = 12


def issue(authority_key: bytes, name: str, salt: bytes = b"") -> Credentials:
    """A board's key follows from the authority's, so a fleet has only one secret to keep apart."""
    authority = Ed25519PrivateKey.from_private_bytes(authority_key)
    key = derive(authority_key, f"board {name} ".encode() + salt)
    identity = Ed25519PrivateKey.from_private_bytes(key).public_key().public_bytes_raw()
    return Credentials(
        key=key,
        certificate=authority.sign(_enrolled(name, identity)),
        authority=authority.public_key().public_bytes_raw(),
    )


def _enrolled(name: str, identity: bytes) -> bytes:
    return f"sparsefleet board {name} ".encode() + identity


def _announced(run: str, name: str, channel: bytes) -> bytes:
    return f"sparsefleet channel {run} {name} ".encode() + channel


class Channel:
    """One end of it. Each direction has keys of its own, so nothing can be reflected.

    They depend on the names too, since a card may repeat another's channel key.
    """

    def __init__(self, secret: bytes, own: Card, other: Card) -> None:
        self._other = other.name
        self._out, self._in = (
            derive(secret, digest_of("channel", sender, receiver), 2 * KEY_BYTES)
            for sender, receiver in ((own, other), (other, own))
        )

    def seal(self, shares: bytes, key: bytes, sum_id: bytes) -> bytes:
        """`key` is the sender's public key for this sum. It is new each time, and so gives the nonce."""
        return ChaCha20Poly1305(self._out[:KEY_BYTES]).encrypt(key[:_NONCE_BYTES], shares, sum_id + key)

    def open(self, sealed: bytes, key: bytes, sum_id: bytes) -> bytes:
        try:
            return ChaCha20Poly1305(self._in[:KEY_BYTES]).decrypt(key[:_NONCE_BYTES], sealed, sum_id + key)
        except InvalidTag:
            raise ProtocolError(f"{self._other} did not deal these shares for this sum") from None

    def vouch(self, view: bytes) -> bytes:
        return hmac.digest(self._out[KEY_BYTES:], view, "sha256")[:VOUCHER_BYTES]

    def check(self, voucher: bytes, view: bytes) -> None:
        if not hmac.compare_digest(
            voucher, hmac.digest(self._in[KEY_BYTES:], view, "sha256")[:VOUCHER_BYTES]
        ):
            raise ProtocolError(f"{self._other} was told something else about this sum")


class Peers:
    """A device's channels. Their key is made here and never stored, so a bundle cannot open them later."""

    def __init__(self, name: str, run: str, credentials: Credentials) -> None:
        self._run, self._authority = run, Ed25519PublicKey.from_public_bytes(credentials.authority)
        self._key, signer = X25519PrivateKey.generate(), Ed25519PrivateKey.from_private_bytes(credentials.key)
        identity, channel = signer.public_key().public_bytes_raw(), self._key.public_key().public_bytes_raw()
        signature = signer.sign(_announced(run, name, channel))
        self.card = Card(name, identity, credentials.certificate, channel, signature)
        self._channels: dict[str, Channel] = {}
        self._last_serial = -1

    def meet(self, card: Card) -> None:
        try:
            self._authority.verify(card.certificate, _enrolled(card.name, card.identity))
            identity = Ed25519PublicKey.from_public_bytes(card.identity)
            identity.verify(card.signature, _announced(self._run, card.name, card.channel))
        except InvalidSignature:
            raise ProtocolError(f"the key given for {card.name} is not that of an enrolled board") from None
        self._channels[card.name] = Channel(agree(self._key, card.channel), self.card, card)

    def channel(self, name: str) -> Channel:
        if name not in self._channels:
            raise ProtocolError(f"no key was given for {name}")
        return self._channels[name]

    def begin(self, serial: int) -> None:
        """Played twice, a peer's dealing could yield first one kind of share and then the other."""
        if serial <= self._last_serial:
            raise ProtocolError("this sum has been dealt before")
        self._last_serial = serial
