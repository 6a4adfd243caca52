"""Simulated drivers: where they go, which way, and when they pass each point."""

from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.map_matching.lattice import Sightings, best_route, build_lattice
from edge_agent.tasks.map_matching.streets import Streets
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError

SPAN_M = (1500.0, 6000.0)  # from origin to destination, in a straight line
SHARED_TASTE = 0.2  # how a street's appeal differs from what the map says, for everyone (log scale)
OWN_TASTE = 0.3  # and for one trip
BEND_S = 8.0  # what a right-angled turn is worth to a driver
ERRANDS = 0.25  # the share of trips that go by way of a third place
ERRAND_M = 500.0  # its standard deviation from the straight line's middle
PACE = 0.85  # of the speed limit
STOPS_PER_KM, STOP_S = 0.7, 20.0
ATTEMPTS = 200


@dataclass(frozen=True, eq=False)
class Drive:
    edges: Indices
    times_s: Doubles  # (edges, 2) from the start: when each edge is entered, and when its end is reached

    def positions(self, streets: Streets, at_s: Doubles) -> Doubles:
        """(n, 2) metres."""
        line = streets.line(self.edges)
        along = np.r_[0, np.cumsum(np.hypot(*np.diff(line, axis=0).T))]
        ends = np.r_[0, np.cumsum(streets.roads.length_m[self.edges])]
        driven = np.interp(at_s, self.times_s.ravel(), np.repeat(ends, 2)[1:-1]) * along[-1] / ends[-1]
        return np.column_stack([np.interp(driven, along, line[:, axis]) for axis in (0, 1)])


class Drivers:
    """Each takes the way that seems fastest to them, which is seldom quite the fastest on the map."""

    def __init__(self, streets: Streets, rng: np.random.Generator) -> None:
        self.streets = streets
        self._junctions = streets.roads.projection.to_metres(streets.roads.junctions)
        self._street = np.unique(streets.roads.way, return_inverse=True)[1]
        self._appeal = rng.normal(0, SHARED_TASTE, self._street.max() + 1)

    def drive(self, rng: np.random.Generator) -> Drive:
        edges, roads = self._route(rng), self.streets.roads
        pace = PACE * rng.lognormal(0, 0.2) * rng.lognormal(0, 0.2, len(edges))
        moving_s = roads.free_time_s[edges] / pace
        stops = rng.random(len(edges)) < STOPS_PER_KM * roads.length_m[edges] / 1000
        waiting_s = stops * rng.exponential(STOP_S, len(edges))
        entered_s = np.r_[0, np.cumsum(moving_s + waiting_s)[:-1]]
        return Drive(edges, np.column_stack([entered_s, entered_s + moving_s]))

    def _route(self, rng: np.random.Generator) -> Indices:
        for _ in range(ATTEMPTS):
            places = self._junctions[rng.integers(len(self._junctions), size=64)]
            span_m = np.hypot(*(places - places[0]).T)
            fitting = np.flatnonzero((span_m >= SPAN_M[0]) & (span_m <= SPAN_M[1]))
            if not len(fitting):
                continue
            stops = places[[0, fitting[0]]]
            precision = np.array([1.0, 1.0])
            if rng.random() < ERRANDS:  # it is enough to pass within a block or so
                stops = np.insert(stops, 1, stops.mean(axis=0) + rng.normal(0, ERRAND_M, 2), axis=0)
                precision = np.array([1.0, 0.005, 1.0])
            liking = np.exp(self._appeal + rng.normal(0, OWN_TASTE, len(self._appeal)))[self._street]
            costs = self.streets.costs(per_km=90.0, bend=BEND_S, liking=liking)  # in seconds
            edges = best_route(build_lattice(self.streets, costs, Sightings(stops, precision), beam=30.0))[0]
            if self.streets.roads.length_m[edges].sum() >= SPAN_M[0] / 2:
                return edges
        raise InputError(f"the map is too small for trips of {SPAN_M[0] / 1000:g} km. Give a larger extract")
