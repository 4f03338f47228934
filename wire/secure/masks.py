"""Masks, from secrets. A whole input is one integer, and masks are added modulo 256 to its length."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wire.errors import ProtocolError
from wire.secure.messages import KEY_BYTES, SECRET_BYTES


def derive(secret: bytes, purpose: bytes, size: int = KEY_BYTES) -> bytes:
    return HKDF(SHA256(), size, b"sparsefleet secure sum 1", purpose).derive(secret)


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise ProtocolError("a peer's key is not a usable X25519 key") from None


def secret_bytes(secret: int) -> bytes:
    return secret.to_bytes(SECRET_BYTES, "little")


def pairing_key(secret: int) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(secret_bytes(secret), b"pairing key"))


def own_mask(secret: int, size: int) -> int:
    return _stream(derive(secret_bytes(secret), b"own mask"), size)


def pair_mask(name: str, key: X25519PrivateKey, other: str, other_key: bytes, size: int) -> int:
    """What `name` adds for `other`, who adds the opposite.

    It depends on both names, or a board that repeated another's key could cancel that one's mask.
    """
    pair = " ".join(sorted((name, other)))
    mask = _stream(derive(agree(key, other_key), f"pair mask {pair}".encode()), size)
    return mask if name < other else -mask


def wrapped(value: int, size: int) -> int:
    return value & ((1 << 8 * size) - 1)


def _stream(key: bytes, size: int) -> int:
    # ChaCha20, since a Pi 4 has no AES instructions. Each key is used once, so the nonce may be fixed.
    cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), None)
    return int.from_bytes(cipher.encryptor().update(bytes(size)), "little")
