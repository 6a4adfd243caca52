"""The line that a vehicle follows between two of its stops."""

import numpy as np

from coordinator.trips.gtfs.feed import Feed
from fleet_core.arrays import Doubles
from fleet_core.roads.geometry import Projection, cut, distances_along

MOST_STRAY_M = 300.0  # a shape that passes further from a stop is not believed there
MOST_POINTS = 3000  # against which stops are placed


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
    kept = np.unique(np.linspace(0, len(line) - 1, min(len(line), MOST_POINTS)).round().astype(np.int64))
    projection = Projection(*line[0])
    xy, targets = (projection.to_metres(points).view(np.complex128)[:, 0] for points in (line[kept], stops))
    step, toward = np.diff(xy), targets[:, None] - xy[:-1]
    share = np.clip((toward * step.conj()).real / np.maximum(np.abs(step) ** 2, 1e-9), 0, 1)
    stray = np.abs(toward - share * step)
    total, stay = stray.copy(), np.zeros(stray.shape, bool)
    for stop in range(1, len(stops)):
        earlier = np.minimum.accumulate(np.append(np.inf, total[stop - 1, :-1]))
        same = total[stop - 1] + np.maximum(share[stop - 1] - share[stop], 0) * np.abs(step)
        total[stop] += np.minimum(earlier, same)
        stay[stop] = same <= earlier
    segments = [int(total[-1].argmin())]
    for stop in range(len(stops) - 1, 0, -1):
        here = segments[-1]
        segments.append(here if stay[stop, here] else int(total[stop - 1, :here].argmin()))
    chosen = np.arange(len(stops)), np.array(segments[::-1])
    return np.interp(chosen[1] + share[chosen], np.arange(len(kept)), along[kept]), stray[chosen]
