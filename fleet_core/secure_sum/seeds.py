"""The 127-bit seeds behind every mask: drawing, sharing and rebuilding them, and the keys they give."""

import hashlib
import secrets
from collections.abc import Mapping

import shamirs
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fleet_core.errors import ProtocolError

SEED_BYTES = 16
PRIME = 2**127 - 1
_ANY_KEY = X25519PrivateKey.from_private_bytes(bytes(32))


def new_seed() -> bytes:
    return secrets.randbelow(PRIME).to_bytes(SEED_BYTES)


def split(seed: bytes, holders: int, threshold: int) -> list[bytes]:
    shares = shamirs.shares(int.from_bytes(seed), holders, PRIME, threshold, compact=True)
    return [share[1].to_bytes(SEED_BYTES) for share in shares]


def rebuild(shares: Mapping[int, bytes]) -> bytes:
    """From shares under their holders' places, counted from 0."""
    points = [shamirs.share(place + 1, int.from_bytes(share)) for place, share in shares.items()]
    return int(shamirs.interpolate(points, PRIME)).to_bytes(SEED_BYTES)


def digest(secret: bytes) -> bytes:
    """A commitment. It hides the secret because seeds and shares are uniform."""
    return derive(secret, b"digest")[:SEED_BYTES]


def derive(secret: bytes, purpose: bytes) -> bytes:
    return hashlib.blake2b(key=secret, digest_size=32, person=purpose).digest()


def private_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(seed, b"x25519"))


def agree(own: X25519PrivateKey, public_key: bytes) -> bytes:
    try:
        return own.exchange(X25519PublicKey.from_public_bytes(public_key))
    except ValueError:
        raise ProtocolError("unusable key") from None


def check_usable(public_key: bytes) -> None:
    """Raises ProtocolError for a key of small order, with which no private key can agree."""
    agree(_ANY_KEY, public_key)
