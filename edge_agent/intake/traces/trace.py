"""A person's GPS fixes, as files give them and once they are clean."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Doubles, Indices

MODES = ("walk", "bike", "bus", "car", "train")
UNLABELLED = -1
SIMULATED = "SIMULATED"  # a file of this name marks a folder of generated traces

_WORDS = (
    "walk walking foot onfoot pedestrian hiking hike",
    "bike bicycle biking cycling cycle onbicycle roadbiking mountainbiking",
    "bus coach",
    "car taxi cab driving drive",
    "train subway metro rail railway underground",
)
_MODE_OF = {word: mode for mode, words in enumerate(_WORDS) for word in words.split()}


def mode_named(text: str) -> int:
    return _MODE_OF.get("".join(filter(str.isalpha, text.lower())), UNLABELLED)


@dataclass(frozen=True, eq=False)
class Fixes:
    """In any order, and with any faults."""

    time_s: Doubles  # (n,) Unix seconds, or the clock as written where the file names no zone
    degrees: Doubles  # (n, 2) latitude and longitude
    mode: NDArray[np.int8] | int = UNLABELLED
    offset_s: Doubles | float = np.nan  # of the local clock from `time_s`; NaN if the file does not say


@dataclass(frozen=True, eq=False)
class Trace:
    person: str
    time_s: Doubles  # (n,) rising
    degrees: Doubles  # (n, 2)
    local_s: Doubles  # (n,) the same times on the local clock
    mode: NDArray[np.int8]  # (n,) into MODES
    leg: Indices  # (n,) changes wherever one label ends, even if the next names the same mode

    def __len__(self) -> int:
        return len(self.time_s)


class Faults:
    """Counts what was mended or left out, and keeps the first place of each kind."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def add(self, kind: str, count: int | np.integer, place: str) -> None:
        if count:
            self.counts[kind] += int(count)
            self._first.setdefault(kind, place)

    def absorb(self, other: "Faults") -> None:
        for kind, count in other.counts.items():
            self.add(kind, count, other._first[kind])

    def notes(self) -> list[str]:
        return [f"{kind}: {count:,} (first: {self._first[kind]})." for kind, count in self.counts.items()]
