"""Cuts a trace into segments of one mode each, and measures them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from edge_agent.intake.traces.trace import MODES, UNLABELLED, Trace
from edge_agent.intake.traces.trips import trips_of
from edge_agent.tasks.mode.features import STEP_S, Features, features_of, on_grid, plane
from fleet_core.arrays import Doubles, Flags, Indices
from fleet_core.roads.geometry import great_circle_m

LEAST_POINTS, LEAST_S, LEAST_M = 4, 60.0, 30.0
WALKING = 2.2  # m/s, at most
LEAST_WALK_S, LEAST_WALK_M = 100.0, 80.0  # a wait at a signal lasts as long, but leads nowhere
LEAST_RIDE_M = 200.0
SPARSE_S = 20.0


@dataclass(frozen=True, eq=False)
class Segments:
    features: Doubles  # (n, features)
    sparse: Doubles  # (n, features) as a logger with a fix every SPARSE_S would have seen them
    span_s: Doubles  # (n, 2) on the local clock
    ends: Doubles  # (n, 2, 2) the first and last positions
    labelled_s: Doubles  # (n, modes) the time under each label

    def __len__(self) -> int:
        return len(self.features)

    @property
    def mode(self) -> Indices:
        """Of most of its labelled time."""
        return np.asarray(self.labelled_s.argmax(axis=1))

    def __getitem__(self, rows: Flags | Indices | slice) -> "Segments":
        return Segments(*(getattr(self, one.name)[rows] for one in fields(self)))

    def __add__(self, other: "Segments") -> "Segments":
        return Segments(
            *(np.concatenate([getattr(s, one.name) for s in (self, other)]) for one in fields(self))
        )


def measured(trace: Trace, parts: Sequence[slice]) -> Segments:
    """Those of the parts that are long enough to judge."""
    features, sparse, points, labelled_s = [], [], [], []
    for part in parts:
        time_s, degrees = trace.time_s[part], trace.degrees[part]
        if len(time_s) < LEAST_POINTS or time_s[-1] - time_s[0] < LEAST_S:
            continue
        xy = plane(time_s, degrees)
        if np.abs(xy).max() < LEAST_M:
            continue
        few = np.r_[0, np.flatnonzero(np.diff(time_s // SPARSE_S)) + 1]
        features.append(features_of(time_s, xy))
        sparse.append(features_of(time_s[few], xy[few]))
        points.append((part.start, part.stop - 1))
        labelled_s.append(np.bincount(trace.mode[part][1:] - UNLABELLED, np.diff(time_s), len(MODES) + 1)[1:])
    ends, width = np.array(points, np.int64).reshape(-1, 2), len(Features._fields)
    return Segments(
        np.reshape(features, (-1, width)),
        np.reshape(sparse, (-1, width)),
        trace.local_s[ends],
        trace.degrees[ends],
        np.reshape(labelled_s, (-1, len(MODES))),
    )


def found_in(trace: Trace, most: int, only_labelled: bool = False) -> Segments:
    """The newest segments, cut with no help from labels: of any trip, or of those with a label somewhere."""
    parts: list[slice] = []
    for trip in reversed(trips_of(trace)):
        if len(parts) >= most:
            break
        if only_labelled and (trace.mode[trip] == UNLABELLED).all():
            continue
        if great_circle_m(trace.degrees[trip.start], trace.degrees[trip]).max() >= LEAST_M:
            cuts = trip.start + changes(trace.time_s[trip], trace.degrees[trip])
            parts[:0] = map(slice, [trip.start, *cuts], [*(cuts + 1), trip.stop])
    return measured(trace, parts[-most:])


def changes(time_s: Doubles, degrees: Doubles) -> Indices:
    """The points at which the mode changes. People walk between any two vehicles (Zheng et al. 2008)."""
    grid_s, velocity = on_grid(time_s, plane(time_s, degrees))
    speed = np.hypot(*velocity.T)
    riding = speed > WALKING
    reached = np.concatenate([np.zeros((1, 2)), STEP_S * velocity.cumsum(axis=0)])

    def covered_m(first: int, beyond: int) -> float:
        return float(np.hypot(*(reached[beyond] - reached[first])))

    def walked(first: int, beyond: int) -> bool:
        return (beyond - first) * STEP_S >= LEAST_WALK_S and covered_m(first, beyond) >= LEAST_WALK_M

    # First the pauses of a ride join it, and then what is still too short for a ride joins the walk around it.
    for first, beyond in _runs(~riding):
        riding[first:beyond] = not walked(first, beyond)
    for first, beyond in _runs(riding):
        riding[first:beyond] = (
            STEP_S * speed[first:beyond][speed[first:beyond] > WALKING].sum() >= LEAST_RIDE_M
        )
    cuts = np.unique(np.searchsorted(time_s, grid_s[np.flatnonzero(np.diff(riding)) + 1]))
    return np.asarray(cuts[cuts < len(time_s) - 1])


def _runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    runs: list[list[int]] = (
        np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    )
    return runs
