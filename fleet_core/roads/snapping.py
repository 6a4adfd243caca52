"""Finds the edges nearest to points, through a grid over the edges' straight segments."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fleet_core.arrays import Doubles, Indices
from fleet_core.kernels.jit import kernel
from fleet_core.roads.geometry import offsets, spans
from fleet_core.roads.network import Roads

CELL_M = 150.0
MOST_CELLS_A_SIDE = 2000


@dataclass(frozen=True)
class Snaps:
    """Places on edges, by point and then nearest first. Point i's are first[i]:first[i + 1], and may be none."""

    first: Indices  # (points + 1,)
    edge: Indices
    fraction: Doubles  # of the edge's length, from its tail
    distance_m: Doubles  # from the point
    position: Doubles  # (n, 2) latitude and longitude


class EdgeIndex:
    def __init__(self, roads: Roads) -> None:
        self.roads = roads
        xy = roads.projection.to_metres(roads.points)
        counts = np.diff(roads.first_point) - 1
        start = spans(roads.first_point[:-1], counts)
        self._edge = np.repeat(np.arange(len(counts)), counts)
        along = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(xy, axis=0).T))])
        origin = along[roads.first_point[:-1]][self._edge]
        whole = np.maximum(along[roads.first_point[1:] - 1][self._edge] - origin, 1e-9)
        fractions = [(along[start + side] - origin) / whole for side in (0, 1)]
        self._corner = xy.min(axis=0)
        xy -= self._corner
        self._segments = np.column_stack([xy[start], xy[start + 1], *fractions])
        self._cell_m = max(CELL_M, float(xy.max()) / MOST_CELLS_A_SIDE)
        self._columns, rows = (int(size) + 1 for size in xy.max(axis=0) // self._cell_m)

        low = (np.minimum(xy[start], xy[start + 1]) // self._cell_m).astype(np.int64)
        size = (np.maximum(xy[start], xy[start + 1]) // self._cell_m).astype(np.int64) - low + 1
        segment = np.repeat(np.arange(len(start)), size.prod(axis=1))
        row, column = np.divmod(spans(np.zeros_like(start), size.prod(axis=1)), size[segment, 0])
        cell = (low[segment, 1] + row) * self._columns + low[segment, 0] + column
        self._first = offsets(np.bincount(cell, minlength=self._columns * rows))
        self._members = segment[np.argsort(cell, kind="stable")]

    def snap(self, points: ArrayLike, radius_m: float, most: int = 8) -> Snaps:
        """For each point (n, 2), the nearest place on each of its `most` nearest edges within the radius.

        Both directions of a two-way street are edges, so they come as a pair.
        """
        xy = self.roads.projection.to_metres(np.reshape(points, (-1, 2))) - self._corner
        edges, places = np.full((len(xy), most), -1), np.full((len(xy), most, 4), np.inf)
        grid = self._first, self._members, self._columns, self._cell_m
        _nearest(xy, float(radius_m), *grid, self._segments, self._edge, edges, places)
        found = edges >= 0
        distance_m, fraction = places[found, 0], np.clip(places[found, 1], 0, 1)
        position = self.roads.projection.to_degrees(places[found, 2:] + self._corner)
        return Snaps(offsets(found.sum(axis=1)), edges[found], fraction, distance_m, position)


@kernel
def _nearest(
    xy: Doubles,
    radius: float,
    first: Indices,
    members: Indices,
    columns: int,
    cell: float,
    segments: Doubles,
    edge_of: Indices,
    edges: Indices,
    places: Doubles,
) -> None:
    """Keeps, for each point, a list in order of distance: its edges, and their (distance, fraction, x, y)."""
    rows, last = (len(first) - 1) // columns, edges.shape[1] - 1
    for point in range(len(xy)):
        x, y = xy[point, 0], xy[point, 1]
        left, right = max((x - radius) // cell, 0.0), min((x + radius) // cell, columns - 1.0)
        bottom, top = max((y - radius) // cell, 0.0), min((y + radius) // cell, rows - 1.0)
        if not (left <= right and bottom <= top and np.isfinite(x + y)):
            continue
        for row in range(int(bottom), int(top) + 1):
            for member in range(first[row * columns + int(left)], first[row * columns + int(right) + 1]):
                s = members[member]
                dx, dy = segments[s, 2] - segments[s, 0], segments[s, 3] - segments[s, 1]
                share = ((x - segments[s, 0]) * dx + (y - segments[s, 1]) * dy) / max(
                    dx * dx + dy * dy, 1e-18
                )
                share = min(max(share, 0.0), 1.0)
                px, py = segments[s, 0] + share * dx, segments[s, 1] + share * dy
                distance = np.sqrt((px - x) ** 2 + (py - y) ** 2)
                if distance > radius or distance >= places[point, last, 0]:
                    continue
                slot = 0
                while slot < last and edges[point, slot] != edge_of[s]:
                    slot += 1
                if distance >= places[point, slot, 0]:
                    continue
                while slot and places[point, slot - 1, 0] > distance:
                    edges[point, slot] = edges[point, slot - 1]
                    for column in range(4):
                        places[point, slot, column] = places[point, slot - 1, column]
                    slot -= 1
                edges[point, slot] = edge_of[s]
                places[point, slot, 0], places[point, slot, 2], places[point, slot, 3] = distance, px, py
                places[point, slot, 1] = segments[s, 4] + share * (segments[s, 5] - segments[s, 4])
