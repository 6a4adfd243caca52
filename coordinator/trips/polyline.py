"""Google's encoded polyline format, at five decimals."""

import numpy as np

from fleet_core.arrays import Doubles, Indices

SHIFTS = 5 * np.arange(7)


def encode(line: Doubles) -> str:
    steps: Indices = np.diff(np.round(line * 1e5), axis=0, prepend=0).astype(np.int64).ravel()
    rest = ((steps << 1) ^ (steps >> 63))[:, None] >> SHIFTS
    letters = (rest & 31 | np.where(rest > 31, 32, 0)) + 63
    return bytes(letters[(rest > 0) | (SHIFTS == 0)].astype(np.uint8)).decode()
