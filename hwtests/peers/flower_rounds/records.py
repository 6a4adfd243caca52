"""A device's examples, and its note of when each round's model arrived. NumPy only, as both sides import it."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Records:
    def __init__(self, path: Path) -> None:
        with np.load(path) as stored:
            self.arrays: dict[str, NDArray[Any]] = dict(stored)
        self.examples = min(map(len, self.arrays.values()))

    def sample(self, count: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        rows = rng.integers(self.examples, size=count)
        return {name: array[rows] for name, array in self.arrays.items()}


def arrival_type(size: int) -> np.dtype[np.void]:
    return np.dtype([("at", np.float64), ("weights", np.float32, size)])


def note_arrival(path: Path, weights: Iterable[NDArray[np.float32]]) -> None:
    """Appends one `arrival_type`. The clock is the same in all processes."""
    with path.open("ab") as file:
        file.writelines([np.float64(time.monotonic()).tobytes(), *(part.tobytes() for part in weights)])
