"""Sums that are added by a party without the key, and opened by a party that never sees the parts.

BGV (Brakerski, Gentry and Vaikuntanathan 2012) comes from Microsoft SEAL. One-time masks fill the same roles.
Both give exactly the sum of int32 vectors, provided that it fits an int32.
"""

import hashlib
import secrets
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, Protocol

import msgspec
import numpy as np

from fleet_core.arrays import Ints
from fleet_core.errors import ProtocolError
from fleet_core.kernels.stream import KeyStream

Kind = Literal["bgv", "masks"]

# At this degree SEAL allows a modulus of 109 bits for 128-bit security. Adding needs far fewer.
DEGREE = 4096
MODULUS_BITS = 60
PLAIN_BITS = 34


class Key(msgspec.Struct, frozen=True, array_like=True):
    """What one party is dealt. Only those who open sums get `opening`."""

    name: bytes
    sealing: bytes
    opening: bytes = b""


class Sealed(msgspec.Struct, frozen=True, array_like=True):
    key: bytes  # its name
    senders: tuple[str, ...]
    count: int
    blocks: tuple[bytes, ...]


class Scheme(Protocol):
    def deal(self, senders: Sequence[str]) -> tuple[bytes, list[bytes]]:
        """The opening key, and each sender's sealing key."""

    def seal(self, sealing: bytes, values: Ints, nonce: int) -> list[bytes]: ...

    def add(self, blocks: Sequence[bytes]) -> bytes: ...

    def open(self, opening: bytes, total: Sealed, nonce: int) -> Ints: ...


class Bgv:
    def __init__(self) -> None:
        import seal

        parameters = seal.EncryptionParameters(seal.scheme_type.bgv)
        parameters.set_poly_modulus_degree(DEGREE)
        parameters.set_coeff_modulus(seal.CoeffModulus.Create(DEGREE, [MODULUS_BITS]))
        parameters.set_plain_modulus(seal.PlainModulus.Batching(DEGREE, PLAIN_BITS))
        self._seal: Any = seal
        self._context = self._seal.SEALContext(parameters, False, seal.sec_level_type.tc128)
        self._encoder = self._seal.BatchEncoder(self._context)  # it refuses parameters below that level
        self._evaluator = self._seal.Evaluator(self._context)

    def deal(self, senders: Sequence[str]) -> tuple[bytes, list[bytes]]:
        maker = self._seal.KeyGenerator(self._context)
        return maker.secret_key().to_string(), [maker.create_public_key().to_string()] * len(senders)

    def seal(self, sealing: bytes, values: Ints, nonce: int) -> list[bytes]:
        encryptor = self._seal.Encryptor(self._context, self._context.from_public_str(sealing))
        runs = (values[at : at + DEGREE].astype(np.int64) for at in range(0, len(values), DEGREE))
        return [encryptor.encrypt(self._encoder.encode(run)).to_string() for run in runs]

    def add(self, blocks: Sequence[bytes]) -> bytes:
        total: bytes = self._evaluator.add_many(list(map(self._context.from_cipher_str, blocks))).to_string()
        return total

    def open(self, opening: bytes, total: Sealed, nonce: int) -> Ints:
        decryptor = self._seal.Decryptor(self._context, self._context.from_secret_str(opening))
        plain = (decryptor.decrypt(self._context.from_cipher_str(block)) for block in total.blocks)
        return np.concatenate([self._encoder.decode(one) for one in plain])[: total.count].astype(np.int32)


class Masks:
    """A sender's pad follows from the opening key and its name, so no sender can remove another's."""

    def deal(self, senders: Sequence[str]) -> tuple[bytes, list[bytes]]:
        opening = secrets.token_bytes(32)
        return opening, [_derived(opening, name) for name in senders]

    def seal(self, sealing: bytes, values: Ints, nonce: int) -> list[bytes]:
        return [(values + self._pad(sealing, nonce, len(values))).astype("<i4").tobytes()]

    def add(self, blocks: Sequence[bytes]) -> bytes:
        total = np.stack([np.frombuffer(block, "<i4") for block in blocks]).sum(axis=0, dtype=np.int32)
        return bytes(total.astype("<i4").tobytes())

    def open(self, opening: bytes, total: Sealed, nonce: int) -> Ints:
        values = np.frombuffer(b"".join(total.blocks), "<i4").astype(np.int32)
        for name in total.senders:
            values -= self._pad(_derived(opening, name), nonce, len(values))
        return values

    @staticmethod
    def _pad(sealing: bytes, nonce: int, count: int) -> Ints:
        return KeyStream(_derived(sealing, str(nonce))).read(count, np.int32)


@cache
def _scheme(kind: Kind) -> Scheme:
    return Bgv() if kind == "bgv" else Masks()


def deal(kind: Kind, senders: Sequence[str], openers: Sequence[str]) -> dict[str, Key]:
    """Fresh keys from the operating system's randomness, by the party that each is for."""
    name, (opening, sealing) = secrets.token_bytes(8), _scheme(kind).deal(senders)
    own = dict(zip(senders, sealing, strict=True))
    return {one: Key(name, own.get(one, b""), opening * (one in openers)) for one in (*senders, *openers)}


def seal(kind: Kind, key: Key, sender: str, values: Ints, nonce: int) -> Sealed:
    """A sender must use no `nonce` twice under one key."""
    return Sealed(key.name, (sender,), len(values), tuple(_scheme(kind).seal(key.sealing, values, nonce)))


def add(kind: Kind, parts: Sequence[Sealed]) -> Sealed:
    if len({part.key for part in parts}) != 1:
        raise ProtocolError("the parts of a sum are under different keys")
    try:
        columns = zip(*(part.blocks for part in parts), strict=True)
        blocks = tuple(_scheme(kind).add(column) for column in columns)
        (count,) = {part.count for part in parts}
    except (ValueError, RuntimeError):
        raise ProtocolError("the parts of a sum are damaged, or differ in size") from None
    return Sealed(parts[0].key, tuple(name for part in parts for name in part.senders), count, blocks)


def open_sum(kind: Kind, key: Key, total: Sealed, senders: Sequence[str], count: int, nonce: int) -> Ints:
    """Under a wrong key either scheme would give plausible integers, so keys are compared by name."""
    if total.key != key.name or not key.opening:
        raise ProtocolError("a sum is under another key")
    if sorted(total.senders) != sorted(senders):
        raise ProtocolError("a sum is not of all its senders")
    try:
        return _scheme(kind).open(key.opening, total, nonce).reshape(count)
    except (ValueError, RuntimeError):
        raise ProtocolError("a sum is damaged, or of the wrong size") from None


def _derived(secret: bytes, detail: str) -> bytes:
    return hashlib.blake2b(detail.encode(), key=secret, digest_size=32).digest()
