"""A vector and its tallies as integers that wrap around, to which masks are added."""

import numpy as np

from fleet_core.arrays import Ints
from fleet_core.errors import ProtocolError
from fleet_core.kernels.packing import narrowest, pack, packed_size, unpack
from fleet_core.kernels.stream import KeyStream
from fleet_core.protocol.messages import Terms
from fleet_core.secure_sum.seeds import derive


class Ring:
    """The vector wraps at `terms.bits` bits and the tallies at 32. Bits above those are ignored."""

    def __init__(self, terms: Terms) -> None:
        self._bits = terms.bits
        self._vector = np.zeros(terms.count, narrowest(terms.bits))
        self._tallies = np.zeros(terms.tallies, "<u4")

    def add(self, vector: Ints, tallies: Ints) -> None:
        self._vector += vector.astype(self._vector.dtype)
        self._tallies += tallies.astype(np.uint32)

    def add_packed(self, vector: bytes, tallies: bytes) -> None:
        if (len(vector), len(tallies)) != (packed_size(self._vector.size, self._bits), self._tallies.nbytes):
            raise ProtocolError("malformed message")
        self._vector += unpack(vector, self._bits, self._vector.size)
        self._tallies += np.frombuffer(tallies, "<u4")

    def add_mask(self, secret: bytes, negative: bool) -> None:
        stream = KeyStream(derive(secret, b"mask")[:16])
        apply = np.subtract if negative else np.add
        for lane in (self._tallies, self._vector):
            apply(lane, stream.read(lane.size, lane.dtype), out=lane)

    def packed(self) -> tuple[bytes, bytes]:
        return pack(self._vector, self._bits), self._tallies.tobytes()

    def signed(self) -> tuple[Ints, Ints]:
        spare = 32 - self._bits
        return (self._vector.astype(np.uint32) << spare).view(np.int32) >> spare, self._tallies.astype(
            np.int32
        )
