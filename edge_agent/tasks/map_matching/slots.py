"""The time grid that operators share, and what an operator's encoder reads on it.

The grid depends only on a trip's start and end, so operators align without showing each other a record.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from edge_agent.tasks.map_matching.trips import NO_TRACE, Route, Trace, Trip, smoothed
from fleet_core.arrays import Doubles, Floats
from fleet_core.map_matching import SLOT_WIDTH, SLOTS

LONGEST_SLOT_S = 20.0
LONGEST_PIECE_S = (SLOTS - 1) * LONGEST_SLOT_S
MARGIN = 6  # slots at each inner end of a window, which are left to its neighbour


def slot_times(start_s: float, end_s: float) -> Doubles:
    """SLOTS even times from start to end, or more for a trip too long for that."""
    count = max(SLOTS, math.ceil((end_s - start_s) / LONGEST_SLOT_S - 1e-6) + 1)
    return np.linspace(start_s, max(end_s, start_s + 1), count)


def encoder_input(trace: Trace, start_s: float, end_s: float) -> Floats:
    """(slots, SLOT_WIDTH), laid out as `fleet_core.map_matching` says. All zeros without records."""
    times, trace = slot_times(start_s, end_s), trace.between(start_s, end_s)
    rows = np.zeros((len(times), SLOT_WIDTH), np.float32)
    if not len(trace):
        return rows
    slot_s = times[1] - times[0]
    slot = np.round((trace.time_s - start_s) / slot_s).astype(np.int64)
    live, first, count = np.unique(slot, return_index=True, return_counts=True)
    at_s, place = (
        np.add.reduceat(trace.time_s, first) / count,
        np.add.reduceat(trace.xy, first) / count[:, None],
    )

    moved = np.r_[True, np.diff(trace.xy, axis=0).any(axis=1)]
    _, tower, repeats = np.unique(trace.xy @ [1, 1j], return_inverse=True, return_counts=True)
    once = 1 / repeats[tower]  # a tower's error is the same in all its records
    velocity = smoothed(trace, at_s + 15, 25) - smoothed(trace, at_s - 15, 25)
    tracks = [smoothed(trace, at_s, width_s) for width_s in (8, 20, 50)] + [smoothed(trace, at_s, 20, once)]
    pulls = np.stack([*(track - place for track in tracks), velocity], axis=1)  # (live, PULLS, 2)
    heading = velocity / (np.hypot(*velocity.T)[:, None] + 20)
    traits = [
        np.full(len(live), np.log(max(slot_s, 1) / 10)),
        2 * np.tanh(np.hypot(pulls[..., 0], pulls[..., 1]) / 300) - 1,
        np.tanh((pulls[:, :-1] * heading[:, None]).sum(axis=-1) / 150),
        np.log(count),
        np.log(np.add.reduceat(once, first)) + 1,
        np.add.reduceat(moved.astype(float), first) / count,
        np.exp((at_s[0] - at_s) / 30),
        np.exp((at_s - at_s[-1]) / 30),
        (live == live[0]) | (live == live[-1]),
    ]
    rows[live] = np.column_stack([count, place / 1000, pulls.reshape(len(live), -1) / 1000, *traits])
    return rows


def trip_input(trip: Trip, operator: str) -> Floats:
    return encoder_input(trip.traces.get(operator, NO_TRACE), trip.start_s, trip.end_s)


def windows(count: int) -> list[tuple[int, slice]]:
    """Covers `count` slots with windows of SLOTS: each one's first slot, and the slots that it answers for."""
    firsts = [*range(0, count - SLOTS, SLOTS - 2 * MARGIN), count - SLOTS]
    bounds = [0, *(first + MARGIN for first in firsts[1:]), count]
    return [(first, slice(low, high)) for first, low, high in zip(firsts, bounds, bounds[1:], strict=False)]


def pieces(trip: Trip) -> list[Trip]:
    """Training examples have exactly SLOTS slots, so a long trip is cut. Every party cuts at the same times."""
    count = math.ceil((trip.end_s - trip.start_s) / LONGEST_PIECE_S)
    if count <= 1:
        return [trip]
    cuts, found = np.linspace(trip.start_s, trip.end_s, count + 1).tolist(), []
    for number, (start_s, end_s) in enumerate(pairwise(cuts), 1):
        route = trip.route
        if route:
            first, last = np.maximum(np.searchsorted(route.entered_s, [start_s, end_s], "right") - 1, 0)
            route = Route(route.edges[first : last + 1], route.entered_s[first : last + 1])
        found.append(replace(trip, name=f"{trip.name}/{number}", start_s=start_s, end_s=end_s, route=route))
    return found
