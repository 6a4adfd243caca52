"""Who masks with whom: seats on a ring, each joined to its nearest (a Harary graph), or all to all."""

import math
from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from fleet_core.errors import ProtocolError

Flags = NDArray[np.bool_]  # one a seat


def degree_for(size: int, wanted: int | None = None) -> int:
    """Neighbours per member. The default grows with log(size), as in Bell et al. (2020)."""
    degree = wanted or 4 * math.ceil(math.log2(size))
    return size - 1 if degree >= size - 1 else degree - degree % 2


def neighbours_of(seat: int, size: int, degree: int) -> list[int]:
    if degree == size - 1:
        return [other for other in range(size) if other != seat]
    reach = degree // 2
    near = [*range(seat - reach, seat), *range(seat + 1, seat + reach + 1)]
    return near if reach <= seat < size - reach else [other % size for other in near]


def place_of(seat: int, among: int, size: int, degree: int) -> int:
    """Where `seat` stands in the list of its neighbour's neighbours."""
    if degree == size - 1:
        return seat - (seat > among)
    place = (seat - among + degree // 2) % size
    return place - (place > degree // 2)


def threshold_for(degree: int) -> int:
    """Neighbours needed to rebuild a secret: a majority, and three where there are three."""
    return max(degree // 2 + 1, min(degree, 3))


def connected(seated: Flags, degree: int) -> bool:
    """Whether masks still tie these seats together. If not, opening their sum would open each part's."""
    if degree == seated.size - 1 or seated.size - np.count_nonzero(seated) < degree:
        return True  # it takes two gaps, each of half the degree, to part a ring
    ring = np.flatnonzero(seated)
    gaps = np.diff(ring, append=ring[0] + seated.size)
    return int((gaps > degree // 2).sum()) <= 1


def flag_seats(seats: Set[int], size: int) -> Flags:
    flags = np.zeros(size, np.bool_)
    flags[list(seats)] = True
    return flags


def pack_seats(seats: Set[int], size: int) -> bytes:
    return np.packbits(flag_seats(seats, size)).tobytes()


def unpack_seats(data: bytes, size: int) -> Flags:
    if len(data) != (size + 7) // 8:
        raise ProtocolError("malformed message")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=size).view(np.bool_)
