"""Choices as they were read: in the file's units, and by name."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Doubles, Indices

EMPTY = -1  # in place of an alternative, where a slot holds no available option


@dataclass(frozen=True)
class Names:
    alternatives: tuple[str, ...]
    attributes: tuple[str, ...]
    traits: tuple[str, ...]


@dataclass(frozen=True)
class Choices:
    """Oldest first."""

    names: Names
    alternative: Indices  # (choices, slots)
    attributes: Doubles  # (choices, slots, attributes)
    traits: NDArray[Any]  # (choices, traits), as text
    chosen: Indices  # (choices,), a slot
    tested: int = 0  # how many of the newest a simulation holds out

    def __len__(self) -> int:
        return len(self.chosen)

    def take(self, which: Indices, tested: int = 0) -> "Choices":
        return replace(
            self,
            alternative=self.alternative[which],
            attributes=self.attributes[which],
            traits=self.traits[which],
            chosen=self.chosen[which],
            tested=tested,
        )


def joined(parts: list[Choices]) -> Choices:
    slots = max(part.alternative.shape[1] for part in parts)
    spare = [(0, slots - part.alternative.shape[1]) for part in parts]
    pairs = list(zip(parts, spare, strict=True))
    return replace(
        parts[0],
        alternative=np.concatenate(
            [np.pad(one.alternative, ((0, 0), more), constant_values=EMPTY) for one, more in pairs]
        ),
        attributes=np.concatenate([np.pad(one.attributes, ((0, 0), more, (0, 0))) for one, more in pairs]),
        traits=np.concatenate([part.traits for part in parts]),
        chosen=np.concatenate([part.chosen for part in parts]),
    )
