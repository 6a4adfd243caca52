"""One seat's arithmetic: keys agreed once, then fixed-point words under masks that cancel in the sum.

Pairwise masks hide each part (Bonawitz et al. 2017), and a mask from the group's key hides the total from the
coordinator that adds them. Nothing is recovered from a member that drops out, so an exchange is one round trip.
"""

import hashlib
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Floats
from fleet_core.artifact.staging import Kind
from fleet_core.errors import InputError, ProtocolError
from fleet_core.kernels.stream import KeyStream
from fleet_core.lockstep.messages import Seating
from fleet_core.secure_sum.seeds import agree

REACH = 8  # seats on either side that share a mask: all 16 must side with the coordinator to expose a part
HUB = 0
Words = NDArray[np.unsignedinteger[Any]]


class Silent(Exception):
    """The group did not answer, so the device goes on alone."""


class Member:
    def __init__(self, seating: Seating, seat: int, own_key: Any, hub_apart: bool) -> None:
        """`own_key` is the X25519 private key that the device enlisted with."""
        self.group, self.names, self.seat = seating.group, seating.names, seat
        self.senders = range(int(hub_apart), len(self.names))  # the seats that add to a sum
        self.group_key: bytes | None = None
        self._own_key, self._keys = own_key, seating.keys
        self._context = hashlib.sha256(msgspec.msgpack.encode(seating)).digest()
        self._secrets: dict[int, bytes] = {}
        for other in {HUB, *self._near(self.senders), *self._near(range(len(self.names)))} - {seat}:
            self._secret(other)  # an unusable key is found now, and not in the middle of an exchange

    def seal(self) -> tuple[bytes, ...]:
        """At the first seat: makes the group's key, and a copy that each seat alone can open."""
        key = self.group_key = _keyed(self._own_key.private_bytes_raw(), "group key", self._context)
        return tuple(self._padded(key, seat) if seat != HUB else bytes(32) for seat in range(len(self.names)))

    def unseal(self, copies: tuple[bytes, ...]) -> None:
        if len(copies) != 1 or self.group_key:
            raise ProtocolError("out of turn")
        self.group_key = self._padded(copies[0], HUB)

    def hide(self, kind: Kind, nonce: object, words: Words) -> Words:
        """Masks this seat's words in place. A `nonce` must never come twice under one key."""
        if kind == "spread" or (kind == "sum" and self.seat == self.senders[0]):
            words += self._mask(self.group_key, nonce, words)
        if kind != "spread":
            for other in self._near(self.senders if kind == "sum" else range(len(self.names))):
                apply = np.add if self.seat < other else np.subtract
                apply(words, self._mask(self._secret(other), nonce, words), out=words)
        return words

    def reveal(self, kind: Kind, nonce: object, total: Words) -> Words:
        """Of a gather, `total` lacks the hub's own masked words, without which it is noise."""
        return total if kind == "gather" else total - self._mask(self.group_key, nonce, total)

    def letter_key(self, sender: int, recipient: int) -> bytes:
        """For one direction between this seat and another."""
        return _keyed(self._secret(recipient if sender == self.seat else sender), "letter", sender)

    def _near(self, ring: range) -> set[int]:
        if self.seat not in ring:
            return set()
        at = ring.index(self.seat)
        return {ring[(at + step) % len(ring)] for step in range(-REACH, REACH + 1)} - {self.seat}

    def _secret(self, other: int) -> bytes:
        if other not in self._secrets:
            pair = (
                self._context,
                *sorted((self.seat, other)),
            )  # or a copied key would give the same mask twice
            self._secrets[other] = _keyed(agree(self._own_key, self._keys[other]), "pair", pair)
        return self._secrets[other]

    def _padded(self, key: bytes, other: int) -> bytes:
        return bytes(a ^ b for a, b in zip(key, _keyed(self._secret(other), "seal", b""), strict=True))

    @staticmethod
    def _mask(secret: bytes | None, nonce: object, like: Words) -> Words:
        assert secret
        return KeyStream(_keyed(secret, "mask", nonce)[:16]).read(like.size, like.dtype)


def grid_step(bound: float, bits: int, senders: int) -> float:
    """The finest on which a sum of that many values within `bound` cannot wrap around."""
    levels = ((1 << min(bits - 1, 52)) - 1) // senders  # float64 holds no more
    if levels < 1 or not 0 < bound < np.inf:
        raise InputError(f"{senders} members cannot sum values within {bound} in {bits} bits. Give more bits")
    return bound / levels


def to_words(values: Floats, bound: float, step: float, bits: int) -> tuple[Words, int]:
    """Also how many values were past the bound, or not numbers, which count as zero."""
    flat = values.astype(np.float64).ravel()
    clipped = flat.size - int(np.count_nonzero(np.abs(flat) <= bound))
    if clipped:
        flat = np.clip(np.nan_to_num(flat), -bound, bound)
    return np.rint(flat / step).astype(f"<i{bits // 8}").view(f"<u{bits // 8}"), clipped


def from_words(words: Words, step: float) -> Floats:
    return np.asarray(words.view(f"<i{words.itemsize}") * step, np.float32)


def _keyed(secret: bytes, purpose: str, detail: object) -> bytes:
    return hashlib.blake2b(msgspec.msgpack.encode((purpose, detail)), key=secret, digest_size=32).digest()
