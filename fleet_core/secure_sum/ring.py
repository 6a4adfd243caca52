"""A vector and its tallies as integers that wrap around, to which masks are added."""

import numpy as np

from fleet_core.arrays import Ints
from fleet_core.errors import ProtocolError
from fleet_core.kernels.packing import narrowest, pack, packed_size, unpack
from fleet_core.kernels.stream import KeyStream
from fleet_core.protocol.messages import Terms
from fleet_core.secure_sum.seeds import derive


def packed_sizes(terms: Terms) -> tuple[int, int]:
    """Bytes of the vector and of the tallies."""
    return packed_size(terms.count, terms.bits), 4 * terms.tallies


class Ring:
    """The vector wraps at `terms.bits` bits and the tallies at 32. Bits above those are ignored."""

    def __init__(self, terms: Terms) -> None:
        self._bits, self._packed_sizes = terms.bits, packed_sizes(terms)
        self._vector = np.zeros(terms.count, narrowest(terms.bits))
        self._tallies = np.zeros(terms.tallies, "<u4")
        self._mask = np.empty(self._tallies.nbytes + self._vector.nbytes, np.uint8)
        self._tally_mask = self._mask[: self._tallies.nbytes].view(self._tallies.dtype)
        self._vector_mask = self._mask[self._tallies.nbytes :].view(self._vector.dtype)

    def add(self, vector: Ints, tallies: Ints) -> None:
        self._vector += vector.astype(self._vector.dtype)
        self._tallies += tallies.astype(np.uint32)

    def add_packed(self, vector: bytes, tallies: bytes) -> None:
        if (len(vector), len(tallies)) != self._packed_sizes:
            raise ProtocolError("malformed message")
        self._vector += unpack(vector, self._bits, self._vector.size)
        self._tallies += np.frombuffer(tallies, "<u4")

    def add_mask(self, secret: bytes, negative: bool) -> None:
        """The stream's first words go on the tallies, and the rest on the vector."""
        KeyStream(derive(secret, b"mask")[:16]).fill(self._mask)
        apply = np.subtract if negative else np.add
        apply(self._tallies, self._tally_mask, self._tallies)
        apply(self._vector, self._vector_mask, self._vector)

    def packed(self) -> tuple[bytes, bytes]:
        return pack(self._vector, self._bits), self._tallies.tobytes()

    def signed(self) -> tuple[Ints, Ints]:
        spare = 32 - self._bits
        return (self._vector.astype(np.uint32) << spare).view(np.int32) >> spare, self._tallies.astype(
            np.int32
        )
