"""DeepMM's remedy for few labelled trips (Feng et al. 2020): invent more, along fastest routes, with noise."""

from collections.abc import Sequence

import numpy as np

from edge_agent.tasks.map_matching.lattice import Sightings, best_route, build_lattice
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Route, Trace, Trip, pooled
from fleet_core.arrays import Doubles
from wayside.simulation.cellular.driving import Drive


def augmented(streets: Streets, trips: Sequence[Trip], copies: int, rng: np.random.Generator) -> list[Trip]:
    """The trips, and for each `copies` new ones between nearby places, with its timing and size of error."""
    costs, invented = streets.costs(per_km=90.0, bend=8.0), []
    for trip in list(trips) * copies:
        trace = pooled(trip.traces.values())
        ends = streets.line(trip.truth.edges)[[0, -1]] + rng.normal(0, 700, (2, 2))
        edges = best_route(build_lattice(streets, costs, Sightings(ends, np.full(2, 0.01)), beam=5.0))[0]
        clock = np.r_[0, np.cumsum(streets.roads.free_time_s[edges])] + 1e-9
        clock = trip.start_s + clock / clock[-1] * (trip.end_s - trip.start_s)
        route = Route(edges, clock[:-1])

        # A phone stays with each tower for as long as the real one did.
        visit = np.cumsum(np.r_[False, np.diff(trace.xy, axis=0).any(axis=1)])
        middles_s = np.bincount(visit, trace.time_s) / np.bincount(visit)
        error_m = np.std(trace.xy - _positions(streets, trip.truth, trip.end_s, trace.time_s))
        towers = _positions(streets, route, trip.end_s, middles_s) + rng.normal(
            0, error_m, (len(middles_s), 2)
        )
        traces = {"invented": Trace(trace.time_s, towers[visit])}
        invented.append(Trip(trip.person, f"{trip.name}*", trip.start_s, trip.end_s, traces, route))
    return [*trips, *invented]


def _positions(streets: Streets, route: Route, end_s: float, at_s: Doubles) -> Doubles:
    times = np.column_stack([route.entered_s, np.r_[route.entered_s[1:], end_s]])
    return Drive(route.edges, times).positions(streets, at_s)
