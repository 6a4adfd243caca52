"""Who masks with whom: seats on a ring, each joined to its nearest (a Harary graph), or all to all."""

import math
from collections.abc import Set

import numpy as np

from fleet_core.errors import ProtocolError


def degree_for(size: int, wanted: int | None = None) -> int:
    """Neighbours per member. The default grows with log(size), as in Bell et al. (2020)."""
    degree = wanted or 4 * math.ceil(math.log2(size))
    return size - 1 if degree >= size - 1 else degree - degree % 2


def neighbours_of(seat: int, size: int, degree: int) -> list[int]:
    if degree == size - 1:
        return [other for other in range(size) if other != seat]
    return [(seat + offset) % size for offset in range(-degree // 2, degree // 2 + 1) if offset]


def threshold_for(degree: int) -> int:
    """Neighbours needed to rebuild a secret: a majority, and three where there are three."""
    return max(degree // 2 + 1, min(degree, 3))


def connected(seats: Set[int], size: int, degree: int) -> bool:
    """Whether masks still tie these seats together. If not, opening their sum would open each part's."""
    if degree == size - 1:
        return True
    ring = sorted(seats)
    gaps = np.diff([*ring, ring[0] + size])
    return int((gaps > degree // 2).sum()) <= 1


def pack_seats(seats: Set[int], size: int) -> bytes:
    flags = np.zeros(size, np.bool_)
    flags[list(seats)] = True
    return np.packbits(flags).tobytes()


def unpack_seats(data: bytes, size: int) -> set[int]:
    if len(data) != (size + 7) // 8:
        raise ProtocolError("malformed message")
    return set(np.flatnonzero(np.unpackbits(np.frombuffer(data, np.uint8), count=size)).tolist())
