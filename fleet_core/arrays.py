"""Names for the array types that cross package boundaries."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int32]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Words = NDArray[np.uint32]

Batch = Mapping[str, NDArray[Any]]
"""Arrays under the names in an artifact's manifest. The first axis of each counts examples."""


def pack_weights(weights: Floats) -> bytes:
    """As they are stored and sent: little-endian float32."""
    return weights.astype("<f4").tobytes()


def unpack_weights(data: bytes) -> Floats:
    return np.frombuffer(data, "<f4").astype(np.float32)
