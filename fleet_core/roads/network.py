"""A road network as arrays: junctions, and directed edges sorted by the junction that they leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fleet_core.arrays import Doubles, Flags, Indices
from fleet_core.roads.geometry import Projection, cut, distances_along, offsets, spans

ROAD_CLASSES = (
    *("motorway", "trunk", "primary", "secondary", "tertiary", "residential", "service"),
    *("track", "cycleway", "footway", "steps"),
)
RESIDENTIAL = ROAD_CLASSES.index("residential")


class Mode(IntFlag):
    WALK = 1
    BIKE = 2
    CAR = 4


EVERY_MODE = Mode.WALK | Mode.BIKE | Mode.CAR


@dataclass(frozen=True, eq=False)
class Roads:
    """J junctions and E edges. A two-way street is two edges. Make one with `build_roads` or `read_roads`."""

    junctions: Doubles  # (J, 2) latitude and longitude
    first_edge: Indices  # (J + 1,) junction j's edges are first_edge[j]:first_edge[j + 1]
    tail: Indices  # (E,) the junction that it leaves
    head: Indices  # (E,) the junction that it reaches
    length_m: Doubles  # (E,)
    road_class: NDArray[np.uint8]  # (E,) into ROAD_CLASSES
    speed_kmh: Doubles  # (E,) of a car on an empty road
    modes: NDArray[np.uint8]  # (E,) the Mode bits that may travel it in this direction
    name: Indices  # (E,) into `names`
    way: Indices  # (E,) the source's id for it: OpenStreetMap's way, or its place in `build_roads`'s lists
    forward: Flags  # (E,) whether it runs the way that its source is drawn
    first_point: Indices  # (E + 1,) edge e's shape is points[first_point[e]:first_point[e + 1]]
    points: Doubles  # (P, 2) with both ends of every edge
    banned_turns: Indices  # (B, 2) sorted pairs of edges that a car may not take one after the other
    names: tuple[str, ...]  # the first is ""

    @cached_property
    def projection(self) -> Projection:
        return Projection.around(self.junctions)

    @cached_property
    def outgoing(self) -> Indices:
        return np.arange(len(self.head))

    @cached_property
    def incoming(self) -> tuple[Indices, Indices]:
        """(first, edges): edges[first[j]:first[j + 1]] reach junction j."""
        counts = np.bincount(self.head, minlength=len(self.junctions))
        return offsets(counts), np.argsort(self.head, kind="stable")

    @cached_property
    def free_time_s(self) -> Doubles:
        return self.length_m / self.speed_kmh * 3.6

    def shape(self, edge: int, start: float = 0.0, end: float = 1.0) -> Doubles:
        """An edge's line (n, 2), between two fractions of its length."""
        line = self.points[self.first_point[edge] : self.first_point[edge + 1]]
        if (start, end) == (0, 1):
            return line
        along = distances_along(line)
        return cut(line, along, start * along[-1], end * along[-1])

    def line(self, edges: Indices, start: float = 0.0, end: float = 1.0) -> Doubles:
        """A path's line, from a fraction of its first edge to a fraction of its last."""
        if len(edges) == 1:
            return self.shape(edges[0], start, end)
        first, beyond = self.first_point[edges[1:-1]] + 1, self.first_point[edges[1:-1] + 1]
        middle = self.points[spans(first, beyond - first)]
        return np.concatenate([self.shape(edges[0], start), middle, self.shape(edges[-1], 0, end)[1:]])

    def select(self, keep: Flags) -> "Roads":
        """Only these edges, in the same order, and the junctions that they touch. Both are numbered anew."""
        edges = np.flatnonzero(keep)
        used, ends = np.unique(np.concatenate([self.tail[edges], self.head[edges]]), return_inverse=True)
        return _arrange(self, edges, self.junctions[used], ends[: len(edges)], ends[len(edges) :])

    def for_mode(self, mode: Mode) -> "Roads":
        return self.select(self.modes & mode.value > 0)

    def largest_part(self) -> "Roads":
        """The largest part in which every junction can reach every other."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        if not len(self.head):
            return self
        graph = csr_array((np.ones(len(self.head)), (self.tail, self.head)), shape=(len(self.junctions),) * 2)
        part = connected_components(graph, connection="strong")[1]
        inside = part == np.bincount(part).argmax()
        return self.select(inside[self.tail] & inside[self.head])


def build_roads(
    junctions: ArrayLike,
    tail: ArrayLike,
    head: ArrayLike,
    *,
    length_m: ArrayLike | None = None,
    road_class: ArrayLike = RESIDENTIAL,
    speed_kmh: ArrayLike = 40.0,
    modes: ArrayLike = EVERY_MODE.value,
    names: Sequence[str] | None = None,
    way: ArrayLike | None = None,
    forward: ArrayLike = True,
    shapes: tuple[Indices, Doubles] | None = None,
    banned_turns: ArrayLike = (),
) -> Roads:
    """From directed edges in any order. Each keyword is one value for all edges, or one for each.

    `shapes` is (first_point, points). Without it edges are straight, and without `length_m` they are measured.
    """
    places, tails, heads = np.array(junctions, np.float64), np.array(tail, np.int64), np.array(head, np.int64)
    count = len(tails)
    if count and not 0 <= min(tails.min(), heads.min()) <= max(tails.max(), heads.max()) < len(places):
        raise ValueError("an edge names a junction that is not in the list")
    straight = 2 * np.arange(count + 1), places[np.stack([tails, heads], axis=1).ravel()]
    first_point, points = shapes or straight
    if length_m is None:
        along = distances_along(points)
        length_m = np.maximum(along[first_point[1:] - 1] - along[first_point[:-1]], 0)

    def each(values: ArrayLike, dtype: type) -> NDArray[Any]:
        return np.broadcast_to(np.asarray(values, dtype), count)

    numbers = {"": 0}
    name = [numbers.setdefault(one, len(numbers)) for one in names] if names else 0
    unsorted = Roads(
        junctions=places,
        first_edge=np.empty(0, np.int64),
        tail=tails,
        head=heads,
        length_m=each(length_m, np.float64),
        road_class=each(road_class, np.uint8),
        speed_kmh=each(speed_kmh, np.float64),
        modes=each(modes, np.uint8),
        name=each(name, np.int64),
        way=each(np.arange(count) if way is None else way, np.int64),
        forward=each(forward, np.bool_),
        first_point=first_point,
        points=points,
        banned_turns=np.asarray(banned_turns, np.int64).reshape(-1, 2),
        names=tuple(numbers),
    )
    order = np.argsort(tails, kind="stable")
    return _arrange(unsorted, order, places, tails[order], heads[order])


def _arrange(roads: Roads, edges: Indices, junctions: Doubles, tail: Indices, head: Indices) -> Roads:
    """These of the network's edges, in this order."""
    counts = np.diff(roads.first_point)[edges]
    renumbered = np.full(len(roads.head), -1)
    renumbered[edges] = np.arange(len(edges))
    turns = renumbered[roads.banned_turns]
    return Roads(
        junctions=junctions,
        first_edge=offsets(np.bincount(tail, minlength=len(junctions))),
        tail=tail,
        head=head,
        length_m=roads.length_m[edges],
        road_class=roads.road_class[edges],
        speed_kmh=roads.speed_kmh[edges],
        modes=roads.modes[edges],
        name=roads.name[edges],
        way=roads.way[edges],
        forward=roads.forward[edges],
        first_point=offsets(counts),
        points=roads.points[spans(roads.first_point[edges], counts)],
        banned_turns=np.unique(turns[(turns >= 0).all(axis=1)], axis=0),
        names=roads.names,
    )
