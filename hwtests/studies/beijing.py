"""Our HMM and the learned matcher beside leuvenmapmatching, on real taxi traces with routes matched by people.

    WAYSIDE_DATA=... python -m hwtests.studies.beijing [hmm] [leuven] [learned] [--tune]

Every third trace is for tuning, and the others are scored. Without --tune, the settings that it found are used.
"""

import argparse
import logging
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from edge_agent.tasks.map_matching.hmm import GPS, Hmm, climb
from edge_agent.tasks.map_matching.maps import read_streets
from edge_agent.tasks.map_matching.matcher import Matcher
from edge_agent.tasks.map_matching.scoring import Match, Overlap, overlap
from edge_agent.tasks.map_matching.sparsetaxi import read_traces
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.training import Schedule
from edge_agent.tasks.map_matching.trips import Route, Trace, Trip
from fleet_core.arrays import Doubles, Indices
from fleet_core.roads.paths import shortest_path
from wayside.simulation.cellular.comparison import OURS, train
from wayside.simulation.cellular.driving import Drivers

SETS = ("set60", "set120", "set300", "setOther", "sparse")
ROUNDING_M, NEAR_M = 0.8, 50.0
HMM = {"error_m": 15.0, "per_km": 8**0.5, "bend": 0.5, "knee": 0.375, "ends": 1.0}
LEUVEN = {
    "obs_noise": 25.0,
    "obs_noise_ne": 300.0,
    "dist_noise": 400.0,
    "max_dist": 1000.0,
    "max_lattice_width": 5.0,
}


@dataclass(frozen=True)
class Taxi:
    trip: Trip
    line: Doubles  # the true route as published
    on_map: bool  # some lines follow roads that the published map lacks


def read_taxis(streets: Streets, folder: Path) -> list[Taxi]:
    """A true route is published as a line. Its edges are those between the junctions that the line passes."""
    roads, taxis = streets.roads, []
    junctions = KDTree(roads.projection.to_metres(roads.junctions))
    for name in SETS:
        traces = read_traces(streets, folder / f"sparse_trajectories/heavyTraj_{name}.coor.txt")
        lines = read_traces(streets, folder / f"manual_matched/beijing_{name}.coor.txt")
        for trace, line in zip(traces, lines, strict=True):
            apart_m, nodes = junctions.query(line.xy)
            along_m = np.r_[0, np.cumsum(np.hypot(*np.diff(line.xy, axis=0).T))]
            legs = [
                shortest_path(roads, roads.length_m, nodes[a], nodes[b], 1.2 * (along_m[b] - along_m[a]) + 30)
                for a, b in pairwise(np.flatnonzero(apart_m < ROUNDING_M))
            ]
            edges = np.concatenate([leg for leg in legs if leg is not None])
            route = Route(edges, np.zeros(len(edges)))
            trip = Trip(name, "", trace.time_s[0], trace.time_s[-1], {"gps": trace}, route)
            taxis.append(Taxi(trip, line.xy, roads.length_m[edges].sum() > 0.95 * along_m[-1]))
    return taxis


def _samples(line: Doubles) -> Doubles:
    """Every 10 m: the position, and the heading, scaled so that a right angle counts as more than NEAR_M."""
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(line, axis=0).T))]
    at = np.interp(np.linspace(0, along[-1], int(along[-1] / 10) + 2), along, line @ np.array([1, 1j]))
    heading = 0.75 * NEAR_M * np.exp(1j * np.angle(np.diff(at)))
    return np.column_stack([at.real[1:], at.imag[1:], heading.real, heading.imag])


def judge(streets: Streets, match: Match, taxis: Sequence[Taxi]) -> dict[str, float]:
    """F1 by lines within NEAR_M of each other, F1 by identical edges where the map allows, and CPU time."""
    began = time.process_time()
    routes = [match(taxi.trip) for taxi in taxis]
    cpu_ms, lines, edges = (time.process_time() - began) * 1000 / len(taxis), [], []
    for route, taxi in zip(routes, taxis, strict=True):
        edges += [overlap(streets, route, taxi.trip.truth.edges).f1] if taxi.on_map else []
        if not len(route):
            lines.append(0.0)
            continue
        runs = np.split(
            route, np.flatnonzero(streets.roads.head[route[:-1]] != streets.roads.tail[route[1:]]) + 1
        )
        ours, true = np.concatenate([_samples(streets.line(run)) for run in runs]), _samples(taxi.line)
        shares = [float((KDTree(b).query(a)[0] < NEAR_M).mean()) for a, b in ((ours, true), (true, ours))]
        lines.append(Overlap(*shares).f1)
    return {"line_f1": float(np.mean(lines)), "edge_f1": float(np.mean(edges)), "cpu_ms": cpu_ms}


def tuned(
    streets: Streets,
    make: Callable[[dict[str, float]], Match],
    start: dict[str, float],
    taxis: Sequence[Taxi],
    sweeps: int,
) -> dict[str, float]:
    def merit(settings: dict[str, float]) -> float:
        found = judge(streets, make(settings), taxis)
        print(f"  {settings}: {found}", flush=True)
        return found["line_f1"] + found["edge_f1"]

    return climb(merit, start, sweeps)


class Leuven:
    def __init__(self, streets: Streets) -> None:
        from leuvenmapmatching.map.inmem import InMemMap

        logging.getLogger("be.kuleuven.cs.dtai.mapmatching").setLevel(logging.ERROR)
        roads = streets.roads
        places, exits = (
            roads.projection.to_metres(roads.junctions),
            np.split(roads.head, roads.first_edge[1:-1]),
        )
        graph = {node: (tuple(places[node].tolist()), exits[node].tolist()) for node in range(len(places))}
        self._map = InMemMap("beijing", use_latlon=False, use_rtree=True, index_edges=True, graph=graph)
        self._edges = {
            ends: edge for edge, ends in enumerate(zip(roads.tail.tolist(), roads.head.tolist(), strict=True))
        }

    def matcher(self, settings: dict[str, float]) -> Match:
        from leuvenmapmatching.matcher.distance import DistanceMatcher

        def match(trip: Trip) -> Indices:
            """Where it gives up in mid-trace, it starts again from the next point."""
            points, found = [tuple(xy) for xy in trip.traces["gps"].xy.tolist()], []
            width = {"max_lattice_width": max(1, round(settings["max_lattice_width"]))}
            while len(points) > 1:
                matcher = DistanceMatcher(
                    self._map, max_dist_init=200, non_emitting_states=True, **(settings | width)
                )
                states, last = matcher.match(points, unique=True)
                found += [self._edges[state] for state in states or () if state in self._edges]
                points = points[last + 1 :]
            return np.array(found, np.int64)

        return match


def invented(streets: Streets, tuning: list[Trip], count: int) -> list[Trip]:
    """Simulated drives on this map, with the gaps between fixes that the tuning traces have."""
    rng = np.random.default_rng(0)
    drivers, trips = Drivers(streets, rng), []
    for number in range(count):
        drive = drivers.drive(rng)
        gaps = np.diff(tuning[number % len(tuning)].traces["gps"].time_s)
        end_s, times = drive.times_s[-1, 1], np.cumsum(rng.choice(gaps, 60))
        times = np.r_[0, times[times < end_s], end_s]
        xy = drive.positions(streets, times) + 15 * rng.standard_t(4, (len(times), 2))
        trips.append(
            Trip(
                "", str(number), 0, end_s, {"gps": Trace(times, xy)}, Route(drive.edges, drive.times_s[:, 0])
            )
        )
    return trips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matchers", nargs="*", default=["hmm", "leuven", "learned"])
    parser.add_argument("--tune", action="store_true")
    arguments, folder = parser.parse_args(), Path(os.environ["WAYSIDE_DATA"]) / "beijing_sparsetaxi"
    streets = read_streets(folder / "map")
    taxis = read_taxis(streets, folder)
    tuning, tests = taxis[::3], [taxi for number, taxi in enumerate(taxis) if number % 3]
    print(f"{len(tests)} test traces, {sum(taxi.on_map for taxi in tests)} of them wholly on the map")

    def hmm(settings: dict[str, float]) -> Match:
        return Hmm(streets, replace(GPS, **settings))

    for name in arguments.matchers:
        if name == "learned":
            trips = invented(streets, [taxi.trip for taxi in tuning], 300)
            match: Match = Matcher(
                streets, train(streets, trips, OURS, Schedule(rounds=3), seed=0, source="gps")
            )
        else:
            make, settings, sweeps = (hmm, HMM, 2) if name == "hmm" else (Leuven(streets).matcher, LEUVEN, 1)
            settings = tuned(streets, make, settings, tuning, sweeps) if arguments.tune else settings
            match = make(settings)
            print(name, settings)
        match(tuning[0].trip)
        print(
            name,
            ", ".join(f"{key} {value:.3f}" for key, value in judge(streets, match, tests).items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
