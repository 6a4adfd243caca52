"""The public catalogue as next-place uses it: which places lie near which."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from edge_agent.intake.checkins import Catalogue, Visits
from edge_agent.intake.checkins.records import Clock
from edge_agent.tasks.next_place.features import Trail
from fleet_core.arrays import Flags, Indices

NEARBY = 10


@dataclass(frozen=True)
class Surroundings:
    catalogue: Catalogue
    clock: Clock

    @cached_property
    def located(self) -> Flags:
        return ~np.isnan(self.catalogue.latitude)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.catalogue.points_km[self.located])

    @cached_property
    def _rows(self) -> Indices:
        """Of the tree's points, and -1 for the index by which it says that it has no more."""
        return np.append(np.flatnonzero(self.located), -1)

    @cached_property
    def place_keys(self) -> Indices:
        """From the id alone, so that devices with different catalogues agree on a place's embedding."""
        return _keys(self.catalogue.ids)

    @cached_property
    def category_keys(self) -> Indices:
        return np.append(_keys(self.catalogue.categories), 0)[self.catalogue.category]

    def trail(self, visits: Visits) -> tuple[Trail, Indices]:
        """With the catalogue's row for each of the trail's places."""
        catalogue, own = self.catalogue, np.unique(visits.place)
        nearest, located = np.full((len(own), NEARBY), -1), self.located[own]
        if located.any():
            nearest[located] = self._rows[self.tree.query(catalogue.points_km[own[located]], NEARBY)[1]]
        rows = np.union1d(own, nearest[nearest >= 0])
        nearby = np.full((len(rows), NEARBY), -1)
        nearby[np.searchsorted(rows, own)] = np.where(nearest < 0, -1, np.searchsorted(rows, nearest))
        category = np.unique(np.append(catalogue.category[rows], -1), return_inverse=True)[1][:-1] - 1
        place, points_km = np.searchsorted(rows, visits.place), catalogue.points_km[rows]
        return Trail(place, visits.time_s / 3600, visits.local_s / 3600, points_km, category, nearby), rows

    def rank_among_rest(self, target: int, here: int, listed: Indices) -> float:
        """From 1, among the places that are not listed, nearest first. Tied places share their mean rank."""
        points, rest = self.catalogue.points_km, len(self.catalogue) - len(listed)
        if not self.located[here]:
            return (rest + 1) / 2
        if not self.located[target]:
            return (rest + int(self.located.sum() - self.located[listed].sum()) + 1) / 2
        radii = np.linalg.norm(points[target] - points[here]) + np.array([-1e-7, 1e-7])
        within = self.tree.query_ball_point(points[[here, here]], radii.clip(0), return_length=True)
        away = np.linalg.norm(points[listed] - points[here], axis=1)
        nearer, as_near = (within - (away[:, None] <= radii).sum(axis=0)) * (radii > 0)
        return float(nearer + as_near + 1) / 2


def _keys(names: tuple[str, ...]) -> Indices:
    return np.array([zlib.crc32(name.encode()) for name in names], np.int64)
