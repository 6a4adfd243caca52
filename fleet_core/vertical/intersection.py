"""Private set intersection between two parties that follow the protocol. It does no I/O.

The asker learns the common ids and the size of the other set. The answerer learns the size of the asker's.
`rsa` is De Cristofaro and Tsudik's (2010) blind signatures, and `ec` is Meadows's (1986) Diffie-Hellman
protocol on Curve25519. Keys serve one intersection.
"""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from typing import Literal, Protocol

import gmpy2
from cryptography.hazmat.primitives.asymmetric import rsa
from nacl.bindings import crypto_core_ed25519_from_uniform, crypto_scalarmult
from nacl.exceptions import CryptoError

from fleet_core.errors import ProtocolError

Method = Literal["ec", "rsa"]

MOST_IDS = 5_000_000
RSA_BYTES = 384  # 3,072 bits, for 128-bit security
RSA_EXPONENT = 65537
POINT_BYTES = 32
TAG_BYTES = 16
_FIELD = gmpy2.mpz(2**255 - 19)


class Answerer(Protocol):
    key: bytes  # public

    def tags(self, ids: Iterable[str]) -> bytes:
        """Of its own ids. They are sorted, so that their order tells nothing."""

    def answer(self, blinded: bytes) -> bytes: ...


class Asker(Protocol):
    def blind(self, ids: Sequence[str]) -> bytes: ...

    def expect(self, tags: bytes) -> None:
        """The part of the work that need not wait for the answers."""

    def found(self, answers: bytes) -> list[bool]:
        """For each id, whether the answerer holds it too."""


class CurveAnswerer:
    key = b""

    def __init__(self) -> None:
        self._scalar = secrets.token_bytes(32)

    def tags(self, ids: Iterable[str]) -> bytes:
        return b"".join(sorted(_times(self._scalar, _point(one)) for one in set(ids)))

    def answer(self, blinded: bytes) -> bytes:
        return b"".join(_tag(_times(self._scalar, point)) for point in _cut(blinded, POINT_BYTES))


class CurveAsker:
    def __init__(self, key: bytes) -> None:
        if key:
            raise ProtocolError("a key for another method of intersection")
        self._scalar, self._count = secrets.token_bytes(32), 0
        self._theirs: set[bytes] = set()

    def blind(self, ids: Sequence[str]) -> bytes:
        self._count = len(ids)
        return b"".join(_times(self._scalar, _point(one)) for one in ids)

    def expect(self, tags: bytes) -> None:
        self._theirs = {_tag(_times(self._scalar, point)) for point in _cut(tags, POINT_BYTES)}

    def found(self, answers: bytes) -> list[bool]:
        return [tag in self._theirs for tag in _cut(answers, TAG_BYTES, self._count)]


class RsaAnswerer:
    def __init__(self) -> None:
        self._numbers = rsa.generate_private_key(RSA_EXPONENT, 8 * RSA_BYTES).private_numbers()
        self._modulus = self._numbers.public_numbers.n
        self.key = self._modulus.to_bytes(RSA_BYTES)

    def tags(self, ids: Iterable[str]) -> bytes:
        return b"".join(sorted(_tag(self._sign(_residue(one, self._modulus))) for one in set(ids)))

    def answer(self, blinded: bytes) -> bytes:
        return b"".join(self._sign(int.from_bytes(one)) for one in _cut(blinded, RSA_BYTES))

    def _sign(self, value: int) -> bytes:
        key = self._numbers
        by_p, by_q = gmpy2.powmod_sec(value, key.dmp1, key.p), gmpy2.powmod_sec(value, key.dmq1, key.q)
        return int(by_q + key.iqmp * (by_p - by_q) % key.p * key.q).to_bytes(RSA_BYTES)


class RsaAsker:
    def __init__(self, key: bytes) -> None:
        self._modulus = int.from_bytes(key)
        if self._modulus.bit_length() != 8 * RSA_BYTES:
            raise ProtocolError("a key for another method of intersection")
        self._blinds: list[tuple[int, int]] = []  # each id's residue, and its factor
        self._theirs: set[bytes] = set()

    def blind(self, ids: Sequence[str]) -> bytes:
        n = self._modulus
        self._blinds = [(_residue(one, n), 1 + secrets.randbelow(n - 1)) for one in ids]
        blinded = (value * gmpy2.powmod(factor, RSA_EXPONENT, n) % n for value, factor in self._blinds)
        return b"".join(int(one).to_bytes(RSA_BYTES) for one in blinded)

    def expect(self, tags: bytes) -> None:
        self._theirs = set(_cut(tags, TAG_BYTES))

    def found(self, answers: bytes) -> list[bool]:
        n, found, signed = self._modulus, [], _cut(answers, RSA_BYTES, len(self._blinds))
        for answer, (value, factor) in zip(signed, self._blinds, strict=True):
            signature = int.from_bytes(answer) * gmpy2.invert(factor, n) % n
            if gmpy2.powmod(signature, RSA_EXPONENT, n) != value:
                raise ProtocolError("signatures under another key")
            found.append(_tag(int(signature).to_bytes(RSA_BYTES)) in self._theirs)
        return found


def answerer_for(method: Method) -> Answerer:
    return CurveAnswerer() if method == "ec" else RsaAnswerer()


def asker_for(method: Method, key: bytes) -> Asker:
    return CurveAsker(key) if method == "ec" else RsaAsker(key)


def _point(id_: str) -> bytes:
    """Elligator 2, then RFC 7748's map to X25519. A bare hash might land on the twist, which blinding shows."""
    digest = hashlib.blake2b(id_.encode(), digest_size=32, person=b"wayside psi").digest()
    y = int.from_bytes(crypto_core_ed25519_from_uniform(digest), "little") & (2**255 - 1)
    return int(gmpy2.divm(1 + y, _FIELD + 1 - y, _FIELD)).to_bytes(POINT_BYTES, "little")


def _times(scalar: bytes, point: bytes) -> bytes:
    try:
        return crypto_scalarmult(scalar, point)
    except CryptoError:
        raise ProtocolError("an unusable point") from None


def _residue(id_: str, modulus: int) -> int:
    """A full-domain hash, with 128 bits to spare."""
    return int.from_bytes(hashlib.shake_256(b"wayside psi" + id_.encode()).digest(RSA_BYTES + 16)) % modulus


def _tag(value: bytes) -> bytes:
    return hashlib.blake2b(value, digest_size=TAG_BYTES).digest()


def _cut(joined: bytes, size: int, count: int | None = None) -> list[bytes]:
    if len(joined) % size or len(joined) > MOST_IDS * size or count not in (None, len(joined) // size):
        raise ProtocolError("a list of ids of the wrong size")
    return [joined[at : at + size] for at in range(0, len(joined), size)]
