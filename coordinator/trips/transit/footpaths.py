"""Joins stops to the walking network, and finds the walks between them."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fleet_core.arrays import Doubles, Indices
from fleet_core.roads.geometry import offsets, spans
from fleet_core.roads.network import Roads, build_roads
from fleet_core.roads.paths import search
from fleet_core.roads.snapping import EdgeIndex

STOP_SNAP_M = 200.0  # a stop further from any street is ridden through, and changed at, but not walked to
AT_JUNCTION_M = 1.0


@dataclass(frozen=True, eq=False)
class Footpaths:
    """Stops are numbered through all feeds."""

    roads: Roads  # the walking network, with a junction beside each stop
    junction: Indices  # (stops,) -1 off the map
    gap_m: Doubles  # (stops,) from the stop to its junction; inf off the map
    pairs: Indices  # (n, 2) different stops within a transfer's walk
    walk_m: Doubles  # (n,)


def join_stops(roads: Roads, stops: Doubles, transfer_m: float) -> Footpaths:
    snaps = EdgeIndex(roads).snap(stops, STOP_SNAP_M, most=4)
    junction, gap_m = np.full(len(stops), -1), np.full(len(stops), np.inf)
    added: dict[tuple[float, ...], int] = {}
    cuts: dict[int, dict[int, float]] = defaultdict(dict)
    for stop in np.flatnonzero(np.diff(snaps.first)):
        best = snaps.first[stop]
        edge, fraction, gap_m[stop] = snaps.edge[best], snaps.fraction[best], snaps.distance_m[best]
        if min(fraction, 1 - fraction) * roads.length_m[edge] < AT_JUNCTION_M:
            junction[stop] = roads.tail[edge] if fraction < 0.5 else roads.head[edge]
            continue
        new = added.setdefault(tuple(snaps.position[best].round(6)), len(roads.junctions) + len(added))
        junction[stop] = new
        for other in range(best, snaps.first[stop + 1]):  # both directions of the street
            if np.abs(snaps.position[other] - snaps.position[best]).max() < 1e-8:
                cuts[int(snaps.edge[other])].setdefault(new, float(snaps.fraction[other]))
    roads = _split(roads, np.array(list(added)).reshape(-1, 2), cuts)

    joined = np.flatnonzero(junction >= 0)
    pairs, lengths = [np.empty((0, 2), np.int64)], [np.empty(0)]
    for stop in joined:
        tree = search(roads, roads.length_m, junction[stop], gap_m[stop], limit=transfer_m)
        walk_m = tree.cost[junction[joined]] + gap_m[joined]
        near = (walk_m <= transfer_m) & (joined != stop)
        pairs.append(np.column_stack([np.full(near.sum(), stop), joined[near]]))
        lengths.append(walk_m[near])
    return Footpaths(roads, junction, gap_m, np.concatenate(pairs), np.concatenate(lengths))


def _split(roads: Roads, added: Doubles, cuts: dict[int, dict[int, float]]) -> Roads:
    """Each edge in `cuts` is replaced by its pieces between the new junctions."""
    whole = np.setdiff1d(np.arange(len(roads.head)), list(cuts))
    source, tail, head = list(whole), list(roads.tail[whole]), list(roads.head[whole])
    counts = np.diff(roads.first_point)[whole]
    shapes, length_m = [roads.points[spans(roads.first_point[whole], counts)]], list(roads.length_m[whole])
    for edge, places in cuts.items():
        chain = [
            (roads.tail[edge], 0.0),
            *sorted(places.items(), key=lambda one: one[1]),
            (roads.head[edge], 1.0),
        ]
        for (a, start), (b, end) in pairwise(chain):
            source.append(edge)
            tail.append(a)
            head.append(b)
            shapes.append(roads.shape(edge, start, end))
            length_m.append((end - start) * roads.length_m[edge])
    return build_roads(
        np.concatenate([roads.junctions, added]),
        tail,
        head,
        length_m=length_m,
        road_class=roads.road_class[source],
        modes=roads.modes[source],
        names=[roads.names[name] for name in roads.name[source]],
        way=roads.way[source],
        forward=roads.forward[source],
        shapes=(offsets([*counts, *map(len, shapes[1:])]), np.concatenate(shapes)),
    )
