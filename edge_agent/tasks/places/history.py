"""The distinct places of one person, parted into those that describe them and those to be found."""

from dataclasses import dataclass

import numpy as np

from edge_agent.intake.checkins import TEST, TRAIN, VALIDATION, Visits
from edge_agent.tasks.places.atlas import Atlas
from fleet_core.arrays import Indices

TESTED, HELD_OUT = 0.2, 0.125  # of all places, and then of the rest: 70/10/20
MOST_PLACES = 2000  # that describe one person; the most visited count


@dataclass(frozen=True)
class History:
    """Places as slots. No place is in two parts."""

    train: Indices
    counts: Indices  # of visits to each place in `train`
    validation: Indices
    test: Indices

    @classmethod
    def of(cls, visits: Visits, atlas: Atlas, testing: bool, published: bool) -> "History":
        """By the published split if there is one, and otherwise by when each place was first visited."""
        by_part = np.argsort(visits.part, kind="stable")
        slots, stated, counts = (
            atlas.slots[visits.place[by_part]],
            visits.part[by_part],
            visits.count[by_part],
        )
        first = np.sort(np.unique(slots, return_index=True)[1])
        parts = stated[first] if testing and published else np.full(len(first), TRAIN)
        if testing and not published:
            parts[len(first) - int(TESTED * len(first)) :] = TEST
        if not (parts == VALIDATION).any():
            known = int((parts == TRAIN).sum())
            parts[known - int(HELD_OUT * known + 0.5) : known] = VALIDATION
        before = slice(first[parts != TRAIN].min(initial=len(slots)))  # later visits would tell the future
        train, times = distinct(slots[before], counts[before])
        return cls(train, times, slots[first[parts == VALIDATION]], slots[first[parts == TEST]])

    @property
    def known(self) -> Indices:
        return np.concatenate([self.train, self.validation])


def distinct(slots: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """Each place once, in order, with its visits."""
    places, which = np.unique(slots, return_inverse=True)
    times = np.bincount(which, counts, len(places)).astype(np.int64)
    kept = np.sort(np.argsort(-times, kind="stable")[:MOST_PLACES])
    return places[kept], times[kept]
