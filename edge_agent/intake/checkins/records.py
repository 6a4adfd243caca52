"""What the reader of check-ins gives."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_agent.intake.checkins.positions import points_km
from edge_agent.intake.settings import DAY_S
from fleet_core.arrays import Doubles, Indices

TRAIN, VALIDATION, TEST = range(3)
WEEK_S = 7 * DAY_S
MONDAY_S = -3 * DAY_S  # the last one before 1970

Clock = Literal["calendar", "relative", "weekly", "none"]
"""What times tell: the date; only how far apart visits are; only the weekday and hour; or nothing."""


@dataclass(frozen=True)
class Catalogue:
    """What anyone may know of the places. Nothing in it says how often one is visited."""

    ids: tuple[str, ...]  # in natural order, so that one file gives the same rows on every device
    latitude: Doubles  # NaN if unknown
    longitude: Doubles
    category: Indices  # into `categories`, or -1
    categories: tuple[str, ...]
    given: bool  # by a file of places, rather than gathered from the check-ins

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def row(self) -> Mapping[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    @cached_property
    def digest(self) -> str:
        """Equal for catalogues with the same places in the same rows."""
        return hashlib.sha256("\n".join(self.ids).encode()).hexdigest()

    @cached_property
    def points_km(self) -> Doubles:
        return points_km(self.latitude, self.longitude)


@dataclass(frozen=True)
class Visits:
    """One person's, oldest first. Visits at the same time keep the order of their file."""

    place: Indices  # rows of the catalogue
    time_s: Indices  # for order and gaps. With a calendar, since 1970
    local_s: Indices  # on the local clock, since midnight before a Monday
    count: Indices  # how many visits the record stands for
    part: NDArray[np.int8]  # of a published split; without one, all TRAIN
    trace: Indices  # the published trace (a week) that holds the visit, or 0

    def __len__(self) -> int:
        return len(self.place)

    def take(self, which: slice | NDArray[Any]) -> "Visits":
        return Visits(*(getattr(self, field.name)[which] for field in fields(self)))


@dataclass(frozen=True)
class Checkins:
    people: Mapping[str, Visits]
    catalogue: Catalogue
    clock: Clock
    has_split: bool
    layout: str
    files: tuple[str, ...]
    notes: tuple[str, ...]  # what was mended, assumed or left out
