"""Earliest arrivals for each number of rides.

It works in rounds, one a ride, as RAPTOR does (Delling, Pajor and Werneck 2012). But it scans every run that is
under way instead of each route's first, so it stays exact when vehicles overtake, as delayed ones do.
"""

from typing import NamedTuple

import numpy as np

from coordinator.trips.gtfs.calls import ALIGHT, BOARD
from coordinator.trips.transit.timetable import ALLOWS, ARRIVE, DEPART, STOP, Timetable
from fleet_core.arrays import Indices, Ints
from fleet_core.kernels.jit import kernel

NEVER = 1 << 60


class Transfers(NamedTuple):
    """From stop s, the entries first[s]:first[s + 1]. Staying at s is one of them."""

    first: Indices
    stop: Indices
    least_s: Indices  # from alighting to boarding
    walk_s: Indices


class Hop(NamedTuple):
    run: int
    board: int  # rows of the timetable's calls
    alight: int


class Journey(NamedTuple):
    hops: tuple[Hop, ...]
    arrive: int
    walk_s: int


def earliest_journeys(
    table: Timetable,
    runs: Indices,
    transfers: Transfers,
    walks_s: tuple[Indices, Indices],
    window: tuple[int, int],
    rides: int,
) -> list[Journey]:
    """Each has more rides than the one before, and arrives earlier.

    `runs` are those that may be used, in order of start. `walks_s` are to each stop from the origin and from each
    stop to the destination, or NEVER. `window` is the departure and the latest arrival.
    """
    stops = len(transfers.first) - 1
    hops, came_from = np.empty((rides, stops, 3), np.int64), np.empty((rides + 1, stops), np.int64)
    ends = np.full((rides, 3), -1)
    vehicles = table.calls, table.first, table.beyond, table.shift, table.start
    _scan(*vehicles, runs, *transfers, *walks_s, *window, hops, came_from, ends)
    journeys = []
    for last in np.flatnonzero(ends[:, 0] >= 0):
        stop, arrive, walk_s = ends[last].tolist()
        taken = []
        for ride in range(last, -1, -1):
            taken.append(Hop(*hops[ride, stop].tolist()))
            stop = came_from[ride, table.calls[taken[-1].board, STOP]]
        journeys.append(Journey(tuple(taken[::-1]), arrive, walk_s))
    return journeys


@kernel
def _scan(
    calls: Ints,
    first: Indices,
    beyond: Indices,
    shift: Indices,
    start: Indices,
    runs: Indices,
    first_transfer: Indices,
    to_stop: Indices,
    least_s: Indices,
    walk_s: Indices,
    access_s: Indices,
    egress_s: Indices,
    depart: int,
    latest: int,
    hops: Indices,
    came_from: Indices,
    ends: Indices,
) -> None:
    """A label holds a time and the seconds walked, which settle ties. A round boards only where the last improved."""
    stops = len(access_s)
    ready, best_ready, best_alight = np.full(stops, NEVER), np.full(stops, NEVER), np.full(stops, NEVER)
    walked, alight, walked_to = np.full(stops, NEVER), np.full(stops, NEVER), np.full(stops, NEVER)
    for stop in range(stops):
        ready[stop] = best_ready[stop] = depart + access_s[stop]
        walked[stop] = access_s[stop]
    for ride in range(len(ends)):
        for run in runs:
            if start[run] > latest:
                break
            board, walking = -1, NEVER
            for call in range(first[run], beyond[run]):
                stop, time = calls[call, STOP], calls[call, ARRIVE] + shift[run]
                if time > latest:
                    break
                if board >= 0 and time <= best_alight[stop] and calls[call, ALLOWS] & ALIGHT:
                    tied = time == alight[stop] and walking < walked_to[stop]
                    if time < best_alight[stop] or tied:
                        alight[stop], best_alight[stop], walked_to[stop] = time, time, walking
                        hops[ride, stop, 0], hops[ride, stop, 1], hops[ride, stop, 2] = run, board, call
                in_time = ready[stop] <= calls[call, DEPART] + shift[run]
                if in_time and walked[stop] <= walking and calls[call, ALLOWS] & BOARD:
                    board, walking = call, walked[stop]
        for stop in range(stops):
            ready[stop] = NEVER
            if alight[stop] + egress_s[stop] <= latest:
                ends[ride, 0], ends[ride, 1] = stop, alight[stop] + egress_s[stop]
                ends[ride, 2] = walked_to[stop] + egress_s[stop]
                latest = ends[ride, 1] - 1
        for stop in range(stops):
            if alight[stop] <= latest:
                for i in range(first_transfer[stop], first_transfer[stop + 1]):
                    to, time = to_stop[i], alight[stop] + least_s[i]
                    if time < best_ready[to]:
                        ready[to], best_ready[to], walked[to] = time, time, walked_to[stop] + walk_s[i]
                        came_from[ride + 1, to] = stop
            alight[stop] = NEVER
