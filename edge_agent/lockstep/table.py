"""Runs all parties of a staged model in one thread, with exact sums and no masks: for checks and studies."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from greenlet import getcurrent, greenlet

from fleet_core.arrays import Floats
from fleet_core.artifact.passes import Swap
from fleet_core.artifact.staging import Kind

T = TypeVar("T")


def run_together(parties: Sequence[Callable[[Swap], T]]) -> list[T]:
    """Each party is a function of its `exchange`. A hub that is no member comes first."""
    home = getcurrent()

    def exchange(kind: Kind, values: Floats | None, shape: tuple[int, ...], bound: float) -> Floats | None:
        total: Floats = home.switch((kind, values))
        return total

    fibers = [greenlet(party) for party in parties]
    said = [fiber.switch(exchange) for fiber in fibers]
    while waiting := [at for at, fiber in enumerate(fibers) if not fiber.dead]:
        # Such a hub has no part in the members' own sums, and waits for its turn.
        waiting = [at for at in waiting if said[at][0] == said[waiting[-1]][0]]
        total = np.sum([said[at][1] for at in waiting if said[at][1] is not None], axis=0)
        for at in waiting:
            said[at] = fibers[at].switch(total)
    return said
