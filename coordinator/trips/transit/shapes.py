"""The line that a vehicle follows between two of its stops."""

import numpy as np

from coordinator.trips.gtfs.feed import Feed
from fleet_core.arrays import Doubles
from fleet_core.kernels.jit import inlined, kernel
from fleet_core.roads.geometry import Projection, cut, distances_along

MOST_STRAY_M = 300.0  # a shape that passes further from a stop is not believed there


def ride_line(feed: Feed, trip: int, board: int, alight: int) -> Doubles:
    """From the trip's call number `board` to `alight`. Straight from stop to stop, if no shape fits."""
    stops = feed.calls.stop[feed.calls.first[trip] : feed.calls.first[trip + 1]]
    straight = feed.stops.points[stops[board : alight + 1]]
    shape = int(feed.trips.shape[trip])
    if shape < 0 or len(line := feed.points[feed.first_point[shape] : feed.first_point[shape + 1]]) < 2:
        return straight
    along = distances_along(line)
    at, stray_m = place_stops(line, along, feed.stops.points[stops])
    if max(stray_m[board], stray_m[alight]) > MOST_STRAY_M or at[alight] <= at[board]:
        return straight
    return np.concatenate([straight[:1], cut(line, along, at[board], at[alight]), straight[-1:]])


def place_stops(line: Doubles, along: Doubles, stops: Doubles) -> tuple[Doubles, Doubles]:
    """Each stop's distance along the line and from it. Stops keep their order, which settles loops."""
    projection = Projection(*line[0])
    places, stray_m = np.empty(len(stops)), np.empty(len(stops))
    _place(projection.to_metres(line), projection.to_metres(stops), places, stray_m)
    return np.interp(places, np.arange(len(line)), along), stray_m


@kernel
def _place(line: Doubles, stops: Doubles, places: Doubles, stray: Doubles) -> None:
    """The least total distance, by dynamic programming. A place is a segment's number plus a share of it."""
    segments = len(line) - 1
    total, shares = np.zeros(segments), np.zeros(segments)
    previous = np.empty((len(stops), segments), np.int32)
    best_at = 0
    for stop in range(len(stops)):
        earlier, earlier_at, best = np.inf, 0, np.inf
        for i in range(segments):
            share, off, length = _project(line, i, stops[stop, 0], stops[stop, 1])
            before = total[i]
            same = before + max(shares[i] - share, 0.0) * length  # going back along a segment counts too
            previous[stop, i] = i if same <= earlier else earlier_at
            total[i], shares[i] = min(same, earlier) + off, share
            if before < earlier:
                earlier, earlier_at = before, i
            if total[i] < best:
                best, best_at = total[i], i
    for stop in range(len(stops) - 1, -1, -1):
        share, stray[stop], _ = _project(line, best_at, stops[stop, 0], stops[stop, 1])
        places[stop], best_at = best_at + share, previous[stop, best_at]


@inlined
def _project(line: Doubles, i: int, x: float, y: float) -> tuple[float, float, float]:
    """Onto segment i: the share of it, the distance from it, and its length."""
    dx, dy, x, y = line[i + 1, 0] - line[i, 0], line[i + 1, 1] - line[i, 1], x - line[i, 0], y - line[i, 1]
    share = min(max((x * dx + y * dy) / max(dx * dx + dy * dy, 1e-9), 0.0), 1.0)
    return share, np.sqrt((x - share * dx) ** 2 + (y - share * dy) ** 2), np.sqrt(dx * dx + dy * dy)
