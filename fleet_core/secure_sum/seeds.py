"""The 127-bit seeds behind every mask: drawing, sharing and rebuilding them, and the keys they give."""

import hashlib
import math
import secrets
from collections.abc import Mapping

import numpy as np
import shamirs
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fleet_core.errors import ProtocolError
from fleet_core.kernels.stream import KeyStream

SEED_BYTES = 16
PRIME = 2**127 - 1
_ANY_KEY = X25519PrivateKey.from_private_bytes(bytes(32))


def new_seed() -> bytes:
    return secrets.randbelow(PRIME).to_bytes(SEED_BYTES)


def split(seed: bytes, holders: int, threshold: int) -> list[bytes]:
    shares = shamirs.shares(int.from_bytes(seed), holders, PRIME, threshold, compact=True)
    return [share[1].to_bytes(SEED_BYTES) for share in shares]


def rebuild(shares: Mapping[int, bytes]) -> bytes:
    """From shares under their holders' places, counted from 0.

    Lagrange's formula at zero, with one inverse a share. `shamirs.interpolate` takes one for each pair of shares,
    which is 11 ms for every member who drops out of a cohort of 1,000.
    """
    seed = 0
    for place, share in shares.items():
        others = [other for other in shares if other != place]
        above = math.prod(other + 1 for other in others)
        below = math.prod(other - place for other in others)
        seed += int.from_bytes(share) * above * pow(below, -1, PRIME)
    return (seed % PRIME).to_bytes(SEED_BYTES)


def digest(secret: bytes) -> bytes:
    """A commitment. It hides the secret because seeds and shares are uniform."""
    return derive(secret, b"digest")[:SEED_BYTES]


def derive(secret: bytes, purpose: bytes) -> bytes:
    return hashlib.blake2b(key=secret, digest_size=32, person=purpose).digest()


def pair_seed(agreed: bytes) -> bytes:
    return derive(agreed, b"pair")[:SEED_BYTES]


def escrowed(pair_seeds: bytes, escrow_seed: bytes) -> bytes:
    """Encrypts a member's pair seeds, laid end to end, or decrypts them."""
    pad = KeyStream(derive(escrow_seed, b"escrow")[:16]).read(len(pair_seeds), np.uint8)
    return (pad ^ np.frombuffer(pair_seeds, np.uint8)).tobytes()


def at(joined: bytes, place: int) -> bytes:
    """One of several seeds or digests that are laid end to end."""
    return joined[place * SEED_BYTES : (place + 1) * SEED_BYTES]


def agree(own: X25519PrivateKey, public_key: bytes) -> bytes:
    try:
        return own.exchange(X25519PublicKey.from_public_bytes(public_key))
    except ValueError:
        raise ProtocolError("unusable key") from None


def check_usable(public_key: bytes) -> None:
    """Raises ProtocolError for a key of small order, with which no private key can agree."""
    agree(_ANY_KEY, public_key)
