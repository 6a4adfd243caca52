"""The roads as the matchers search them: in metres, with every turn from one edge into the next."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Doubles, Flags, Indices
from fleet_core.errors import InputError
from fleet_core.roads.geometry import offsets, spans
from fleet_core.roads.network import Mode, Roads
from fleet_core.roads.snapping import EdgeIndex

OFF_MAP_M = 2000.0  # twice the distance within which 99% of serving towers lie in Hangzhou
U_TURN = 5.0  # in right angles
BANNED = 100.0  # finite, so that a ban which cuts a street off cannot leave a trace without a route


class Graph(NamedTuple):
    """What kernels read. Turns are sorted by the edge that they leave."""

    points: Doubles  # (P, 3) metres east and north, and the fraction of its edge at which the point lies
    first_point: Indices  # (E + 1,)
    length_m: Doubles  # (E,)
    first_turn: Indices  # (E + 1,)
    turn_from: Indices  # (U,)
    turn_to: Indices  # (U,)
    bend: Doubles  # (U,) 0 straight on, 1 at a right angle
    first_entry: Indices  # (E + 1,) entries[first_entry[e]:first_entry[e + 1]] are the turns into e
    entries: Indices  # (U,)


class Costs(NamedTuple):
    """A prior over routes, as negative log odds."""

    edge: Doubles  # (E,)
    bend: float  # of a right angle
    least_per_m: float  # what hardly any edge undercuts; it steers the search


class Streets:
    """The largest part of a network in which a car can get from anywhere to anywhere."""

    def __init__(self, roads: Roads) -> None:
        self.roads = roads = roads.for_mode(Mode.CAR).largest_part()
        if len(roads.head) < 2:
            raise InputError("the map has no connected roads that are open to cars. Check the roads file")
        self.index = EdgeIndex(roads)
        xy = roads.projection.to_metres(roads.points)
        first, last = roads.first_point[:-1], roads.first_point[1:] - 1
        along = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(xy, axis=0).T))])
        owner = np.repeat(np.arange(len(first)), np.diff(roads.first_point))
        fraction = (along - along[first][owner]) / np.maximum(along[last] - along[first], 1e-9)[owner]

        exits = np.diff(roads.first_edge)[roads.head]
        turn_from = np.repeat(np.arange(len(first)), exits)
        turn_to = spans(roads.first_edge[roads.head], exits)
        leaving, arriving = _heading(xy[first + 1] - xy[first]), _heading(xy[last] - xy[last - 1])
        self.angle: Doubles = np.angle(leaving[turn_to] * arriving[turn_from].conj())  # (U,) left is positive
        bend = 1 - np.cos(self.angle)
        bend[exits[turn_from] == 1] = 0  # a curve, where nobody chooses
        bend[roads.head[turn_to] == roads.tail[turn_from]] = U_TURN
        bend[np.isin(turn_from * len(first) + turn_to, roads.banned_turns @ [len(first), 1])] = BANNED
        self.graph = Graph(
            np.column_stack([xy, fraction]),
            roads.first_point,
            np.ascontiguousarray(roads.length_m),
            offsets(exits),
            turn_from,
            turn_to,
            bend,
            offsets(np.bincount(turn_to, minlength=len(first))),
            np.argsort(turn_to, kind="stable"),
        )

    def costs(self, per_km: float, bend: float, haste: float = 1.0, liking: Doubles | None = None) -> Costs:
        """A kilometre at 40 km/h costs `per_km`. `haste` is 1 to weigh edges by time, and 0 by length."""
        per_m = per_km / 1000 * (40 / self.roads.speed_kmh) ** haste * (1 if liking is None else liking)
        return Costs(per_m * self.roads.length_m, float(bend), float(np.quantile(per_m[::7], 0.02)))

    def near(self, xy: Doubles, radius_m: float, most: int) -> Indices:
        """The edges nearest to one point."""
        return self.index.snap(self.roads.projection.to_degrees(xy), radius_m, most).edge

    def covers(self, xy: Doubles) -> Flags:
        """For each point (n, 2), whether a road is within OFF_MAP_M."""
        degrees = self.roads.projection.to_degrees(xy)
        close = np.diff(self.index.snap(degrees, 150.0, 1).first) > 0
        close[~close] = np.diff(self.index.snap(degrees[~close], OFF_MAP_M, 1).first) > 0
        return close

    def line(self, edges: Indices) -> Doubles:
        """A route's line (n, 2), in metres."""
        return self.roads.projection.to_metres(self.roads.line(edges))

    def is_connected(self, edges: Indices) -> bool:
        return bool((self.roads.head[edges[:-1]] == self.roads.tail[edges[1:]]).all())

    @cached_property
    def traits(self) -> tuple[Doubles, Doubles]:
        """What the decoder is told of each edge (E, 3) and of each turn (U, 5), on a scale of about 1."""
        roads, before, after = self.roads, self.graph.turn_from, self.graph.turn_to
        speed = np.log(roads.speed_kmh / 40)
        edges = [2 * speed, np.log1p(roads.length_m / 50) - 1, roads.road_class / 2.0 - 2]
        same = (roads.way[before] == roads.way[after]) | (
            (roads.name[before] == roads.name[after]) & (roads.name[before] > 0)
        )
        bend = self.graph.bend
        turns = [
            np.minimum(bend, 2),
            bend >= U_TURN,
            np.sin(self.angle),
            same,
            2 * (speed[after] - speed[before]),
        ]
        return np.column_stack(edges), np.column_stack(turns)


def _heading(steps: Doubles) -> NDArray[np.complex128]:
    return np.asarray(steps[:, 0] + 1j * steps[:, 1])
