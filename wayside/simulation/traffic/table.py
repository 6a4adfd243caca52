"""The mix's exchange among districts in one thread, with exact sums and no masks: for scoring and for studies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.lockstep.table import run_together
from edge_agent.tasks.traffic.mixer import Mixer
from fleet_core.arrays import Floats
from fleet_core.artifact.passes import Swap
from fleet_core.lockstep.settings import Bits


@dataclass
class Chair:
    """One member's place, as its group and as each of its meetings."""

    swap: Swap
    seat: int
    size: int
    seed: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.size)))

    def meeting(self, topic: str) -> "Chair":
        return self

    def convene(self, topic: str, numbers: list[int]) -> tuple["Chair", list[int]]:
        rows = np.zeros((self.size, len(numbers)), np.int64)
        rows[self.seat] = numbers
        self.seed += 1
        return self, self.total(rows, np.inf).min(axis=0).tolist()  # type: ignore[arg-type]

    def total(self, values: Floats, bound: float, bits: Bits | None = None) -> Floats:
        total = self.swap("sum", values, values.shape, bound)
        assert total is not None
        return total


def mix_in_memory(districts: Sequence[Series], train_end: int, seed: int = 0) -> list[Mixer]:
    """Each district's mixer, once it has heard the whole series."""

    def take_part(seat: int, swap: Swap) -> Mixer:
        mixer = Mixer(Chair(swap, seat, len(districts)), seed)
        mixer.follow(districts[seat], train_end)
        return mixer

    return run_together([partial(take_part, seat) for seat in range(len(districts))])
