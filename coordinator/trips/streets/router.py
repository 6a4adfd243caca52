"""Routes between two points on one mode's streets."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from coordinator.trips.records import Street
from coordinator.trips.streets.search import Graph, Speeds, find_route
from fleet_core.arrays import Doubles, Indices
from fleet_core.roads.geometry import offsets
from fleet_core.roads.network import ROAD_CLASSES, Roads
from fleet_core.roads.snapping import EdgeIndex

MOTORWAY = ROAD_CLASSES.index("motorway")
PROJECTION_ERROR = 1.05  # allowed for, so that A*'s estimate stays a lower bound


@dataclass(frozen=True)
class Anchor:
    """Where a point meets the streets: one place, on each of the edges that pass through it."""

    point: Doubles
    position: Doubles
    gap_m: float
    edges: Indices
    fractions: Doubles

    def fraction(self, edge: int) -> float:
        return float(self.fractions[self.edges == edge][0])


@dataclass(frozen=True)
class Path:
    """From a fraction of the first edge to a fraction of the last."""

    roads: Roads
    edges: Indices
    start: float = 0.0
    end: float = 1.0

    @property
    def lengths_m(self) -> Doubles:
        shares = np.ones(len(self.edges))
        shares[:1] -= self.start
        shares[-1:] -= 1 - self.end
        return shares * self.roads.length_m[self.edges]

    def line(self, origin: Doubles, destination: Doubles) -> Doubles:
        middle = self.roads.line(self.edges, self.start, self.end) if len(self.edges) else np.empty((0, 2))
        return np.concatenate([[origin], middle, [destination]])

    def streets(self) -> list[Street]:
        pieces = zip(self.roads.name[self.edges].tolist(), self.lengths_m.tolist(), strict=True)
        return [
            Street(self.roads.names[name], round(sum(length for _, length in group)))
            for name, group in groupby((one for one in pieces if one[1] >= 1), key=lambda one: one[0])
        ]


class Router:
    def __init__(self, roads: Roads, speed_kmh: Doubles, junction_s: float = 0.0) -> None:
        self.roads = roads
        self.unknown_speeds = Speeds.unknown(len(roads.head))
        doors = roads.road_class != MOTORWAY  # nobody sets out from one
        doors |= not doors.any()
        self._doors, self._index = np.flatnonzero(doors), EdgeIndex(roads.select(doors))
        low, high = np.minimum(roads.tail, roads.head), np.maximum(roads.tail, roads.head)
        links = np.divmod(np.unique(low * len(roads.junctions) + high), len(roads.junctions))
        arms = np.bincount(np.concatenate(links))
        self.graph = Graph(
            roads.first_edge,
            roads.tail,
            roads.head,
            roads.length_m,
            speed_kmh / 3.6,
            float(junction_s) * ((arms[roads.head] > 2) & (roads.road_class != MOTORWAY)),
            roads.projection.to_metres(roads.junctions),
            offsets(np.bincount(roads.banned_turns[:, 0], minlength=len(roads.head))),
            roads.banned_turns[:, 1].copy(),
        )

    def anchor(self, point: Doubles, radius_m: float) -> Anchor | None:
        snaps = self._index.snap(point, radius_m, most=16)
        if not len(snaps.edge):
            return None
        same = np.abs(snaps.position - snaps.position[0]).max(axis=1) < 1e-8
        edges = self._doors[snaps.edge[same]]
        return Anchor(point, snaps.position[0], float(snaps.distance_m[0]), edges, snaps.fraction[same])

    def route(
        self,
        start: Anchor,
        end: Anchor,
        depart: float = 0.0,
        monday: float = 0.0,
        speeds: Speeds | None = None,
        dislike: Doubles | None = None,
    ) -> tuple[Path, float] | None:
        """The path and its seconds. `monday` is when the local week began."""
        speeds = speeds or self.unknown_speeds
        known = (self.graph.speed_ms, speeds.usual, speeds.forecast)
        top_ms = max(np.fmax.reduce(one, axis=None, initial=0.0) for one in known) * PROJECTION_ERROR
        via = np.empty(len(self.roads.head), np.int64)
        reached, edge, arrive = find_route(
            self.graph,
            speeds,
            np.ones(len(via)) if dislike is None else dislike,
            start.edges,
            start.fractions,
            end.edges,
            end.fractions,
            self.roads.projection.to_metres(end.position),
            top_ms,
            float(depart),
            float(monday),
            via,
        )
        if reached < 0:
            return None
        edges = [end.edges[reached]]
        while edge >= 0:
            edges.append(edge)
            edge = via[edge]
        path = Path(self.roads, np.array(edges[::-1]), start.fraction(edges[-1]), end.fractions[reached])
        return path, arrive - depart
