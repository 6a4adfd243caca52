"""Viterbi's recursion over edges and sightings, from the last sighting back to the first.

A state is an edge and the sighting that is to be explained next. Its value is the least cost of explaining
that one and all later ones: misfits, plus the edges and turns driven. One A* search per sighting, from all
states at once, replaces the usual shortest path between every two candidates.
"""

from typing import NamedTuple

import numpy as np

from edge_agent.tasks.map_matching.streets import OFF_MAP_M, Costs, Graph, Streets
from fleet_core.arrays import Doubles, Indices
from fleet_core.kernels.jit import inlined, kernel
from fleet_core.roads.heap import drop_least, push

EDGE, SLOT, NEXT, SIBLING = range(4)
VALUE, LENGTH, BENDS, X, Y, FRACTION, MISFIT = range(7)
LAST_CANDIDATES = 96
FIRST_ROOM = 1 << 15


class Sightings(NamedTuple):
    xy: Doubles  # (T, 2) metres
    precision: Doubles  # (T,) per square metre; 0 where nothing was seen
    knee: float = np.inf  # in standard deviations; a misfit grows only linearly beyond it


class Lattice(NamedTuple):
    """`X`, `Y`, `FRACTION` and `MISFIT` place on the state's edge the sighting before its `SLOT`."""

    links: Indices  # (S, 4) NEXT is the best continuation; SIBLING is the same edge at a later slot
    values: Doubles  # (S, 7) LENGTH and BENDS add up along the best continuation
    earliest: Indices  # (E,) each edge's state with the least slot, or -1
    starts: Indices  # the states that may explain the first sighting, best first
    totals: Doubles  # of the best route from each


def build_lattice(streets: Streets, costs: Costs, seen: Sightings, beam: float) -> Lattice:
    """Keeps the states within `beam` of the best at each sighting. At least one sighting must count."""
    live = np.flatnonzero(seen.precision > 0)
    radius_m, last = 300.0, np.empty(0, np.int64)
    while not len(last) and radius_m < 1000 * OFF_MAP_M:
        last, radius_m = streets.near(seen.xy[live[-1]], radius_m, LAST_CANDIDATES), 3 * radius_m
    room, first = max(FIRST_ROOM, 256 * len(live)), -1
    while first < 0:
        links, values = np.empty((room, 4), np.int64), np.empty((room, 7))
        earliest = np.full(len(costs.edge), -1)
        first, count = _recurse(streets.graph, costs, seen, live, last, float(beam), links, values, earliest)
        room *= 4
    opening = values[first:count]
    totals = opening[:, VALUE] + opening[:, MISFIT]
    totals += (1 - opening[:, FRACTION]) * costs.edge[links[first:count, EDGE]]
    order = np.argsort(totals, kind="stable")
    return Lattice(links[:count], values[:count], earliest, first + order, totals[order])


def best_route(lattice: Lattice) -> tuple[Indices, Indices]:
    """The edges, and for each the first sighting made on it or after it.

    An end edge of which less than half was driven is left out.
    """
    states = _follow(lattice.links, lattice.starts[0])
    edges, slots = lattice.links[states, EDGE], lattice.links[states, SLOT]
    entered = np.flatnonzero(np.r_[True, slots[1:] == slots[:-1]])
    edges, slots = edges[entered], np.r_[0, slots[entered[1:]]]
    begin = int(lattice.values[states[0], FRACTION] > 0.5 and len(edges) > 1)
    end = len(edges) - int(lattice.values[states[-1], FRACTION] < 0.5 and len(edges) > begin + 1)
    return edges[begin:end], slots[begin:end]


@inlined
def project(graph: Graph, edge: int, x: float, y: float) -> tuple[float, float, float, float]:
    """The edge's nearest point, the fraction at which it lies, and its squared distance."""
    points = graph.points
    best_x, best_y, fraction, least = 0.0, 0.0, 0.0, np.inf
    for i in range(graph.first_point[edge], graph.first_point[edge + 1] - 1):
        dx, dy = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
        share = ((x - points[i, 0]) * dx + (y - points[i, 1]) * dy) / (dx * dx + dy * dy + 1e-12)
        share = min(max(share, 0.0), 1.0)
        px, py = points[i, 0] + share * dx, points[i, 1] + share * dy
        squared = (px - x) ** 2 + (py - y) ** 2
        if squared < least:
            best_x, best_y, least = px, py, squared
            fraction = points[i, 2] + share * (points[i + 1, 2] - points[i, 2])
    return best_x, best_y, fraction, least


@inlined
def _huber(deviations: float, knee: float) -> float:
    return 0.5 * deviations**2 if deviations <= knee else knee * (deviations - 0.5 * knee)


@kernel
def _recurse(
    graph: Graph,
    costs: Costs,
    seen: Sightings,
    live: Indices,
    last: Indices,
    beam: float,
    links: Indices,
    values: Doubles,
    earliest: Indices,
) -> tuple[int, int]:
    """Returns the range of the first sighting's states, or -1 if the arrays are too small."""
    room = len(links)
    keys, items, queued = np.empty(room), np.empty(room, np.int64), np.empty(room)
    ahead = np.empty(room)  # the least that a state still pays to explain the sighting in hand
    price, entries, first_entry = costs.edge, graph.entries, graph.first_entry
    turn_from, bends, lengths = graph.turn_from, graph.bend, graph.length_m
    before, first, count, cutoff = 0, 0, 0, np.inf
    for layer in range(len(live) - 1, -1, -1):
        final = layer == len(live) - 1
        slot = len(seen.precision) if final else live[layer + 1]
        x, y = seen.xy[live[layer], 0], seen.xy[live[layer], 1]
        sharpness = np.sqrt(seen.precision[live[layer]])
        slope = min(seen.knee, costs.least_per_m / sharpness)
        before, first, size, best = first, count, 0, np.inf
        source, sources = (0, len(last)) if final else (before, first)
        state, entry, entries_end = 0, 0, 0
        while True:
            # The next offer: first from the later sighting's states, then over the turns into the cheapest.
            if source < sources:
                if final:
                    edge, value, length, bent, following = last[source], 0.0, 0.0, 0.0, -1
                else:
                    edge, following = links[source, EDGE], source
                    value = values[source, VALUE] + values[source, MISFIT]
                    length, bent = values[source, LENGTH], values[source, BENDS]
                source += 1
                if not final and value + (1 - values[following, FRACTION]) * price[edge] > cutoff:
                    continue
            elif entry < entries_end:
                turn, into, following = entries[entry], links[state, EDGE], state
                edge, value = turn_from[turn], values[state, VALUE] + price[into] + costs.bend * bends[turn]
                length, bent = values[state, LENGTH] + lengths[into], values[state, BENDS] + bends[turn]
                entry += 1
            elif size and not final and keys[0] <= best + beam:
                key, state = keys[0], items[0]
                size = drop_least(keys, items, size)
                if key == queued[state]:
                    entry, entries_end = first_entry[links[state, EDGE]], first_entry[links[state, EDGE] + 1]
                continue
            else:
                break

            own = earliest[edge]
            if own < first:
                if count == room:
                    return -1, -1
                px, py, fraction, squared = project(graph, edge, x, y)
                deviations = np.sqrt(squared) * sharpness
                links[count, EDGE], links[count, SLOT], links[count, SIBLING] = edge, slot, own
                own = earliest[edge] = count
                count += 1
                values[own, X], values[own, Y], values[own, FRACTION] = px, py, fraction
                values[own, MISFIT], ahead[own] = _huber(deviations, seen.knee), _huber(deviations, slope)
            elif value >= values[own, VALUE]:
                continue
            rest = (1 - values[own, FRACTION]) * price[edge]
            if final:
                value = -rest
            values[own, VALUE], values[own, LENGTH], values[own, BENDS] = value, length, bent
            links[own, NEXT] = following
            best = min(best, value + rest + values[own, MISFIT])
            queued[own] = value + rest + ahead[own]
            if queued[own] <= best + beam:
                if size == room:
                    return -1, -1
                size = push(keys, items, size, queued[own], own)
        cutoff = best + beam + 1e-6
    return first, count


@kernel
def _follow(links: Indices, state: int) -> Indices:
    path = [state]
    while links[path[-1], NEXT] >= 0:
        path.append(links[path[-1], NEXT])
    return np.array(path)
