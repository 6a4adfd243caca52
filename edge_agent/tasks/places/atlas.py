"""The public catalogue of places, cut into districts of equal size by position alone."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from edge_agent.intake.checkins import Catalogue
from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.ranking import SCALES_KM

DISTRICT_PLACES = 512
NOWHERE_KM = 1e5  # where places with no position are put, far from the Earth
FAINTEST = 1e-4  # nearness, below which all distances count alike


@dataclass(frozen=True)
class Atlas:
    """A slot is a place's row in the model. District d has the `width` slots from d * width."""

    catalogue: Catalogue
    width: int
    rows: Indices  # in the catalogue, by slot
    slots: Indices  # by row of the catalogue
    points_km: Doubles  # (slots, 3), with those that fill up the last district

    @classmethod
    def of(cls, catalogue: Catalogue) -> "Atlas":
        points, width = (
            np.nan_to_num(catalogue.points_km, nan=NOWHERE_KM),
            min(len(catalogue), DISTRICT_PLACES),
        )
        # Whole metres, so that every processor sorts them alike.
        rows = _in_districts(np.rint(points * 1000).astype(np.int64), np.arange(len(points)), width)
        filler = np.full((-len(rows) % width, 3), NOWHERE_KM)
        return cls(catalogue, width, rows, np.argsort(rows), np.concatenate([points[rows], filler]))

    @property
    def districts(self) -> int:
        return len(self.points_km) // self.width

    @cached_property
    def digest(self) -> str:
        """Equal for catalogues with the same places in the same slots."""
        return hashlib.sha256(self.catalogue.digest.encode() + self.rows.astype("<i8").tobytes()).hexdigest()

    def check(self, manifest: Manifest) -> None:
        if manifest.settings.get("catalogue") != self.digest:
            raise InputError(
                f"{manifest.name} was made for another list of places. Give the job's own as the catalogue"
            )

    def slots_in(self, districts: Indices) -> Indices:
        """(districts, width)."""
        return districts[:, None] * self.width + np.arange(self.width)

    def nearness(self, slots: Indices, own: Indices, counts: Indices) -> Floats:
        """(slots, scales): the log of a heavy-tailed density of the person's visits, at each of these places."""
        weights = np.log1p(counts).astype(np.float32) * (self.points_km[own, 0] < NOWHERE_KM)
        weights /= max(weights.sum(), 1e-9)
        density, theirs = np.empty((len(SCALES_KM), len(slots)), np.float32), self.points_km[own]
        for first in range(0, len(slots), DISTRICT_PLACES):
            some = slice(first, first + DISTRICT_PLACES)
            squares = cdist(self.points_km[slots[some]], theirs, "sqeuclidean").astype(np.float32)
            for row, scale in zip(density, SCALES_KM, strict=True):
                row[some] = (scale**2 / (squares + scale**2)) @ weights
        return np.asarray(np.log(density.T + FAINTEST))


def _in_districts(metres: Indices, rows: Indices, width: int) -> Indices:
    """Halves the places along their widest axis, again and again. Only the last district is short."""
    districts = math.ceil(len(rows) / width)
    if districts <= 1:
        return rows
    ordered = rows[np.argsort(metres[rows, metres[rows].std(axis=0).argmax()], kind="stable")]
    halves = np.split(ordered, [districts // 2 * width])
    return np.concatenate([_in_districts(metres, half, width) for half in halves])
