"""Cuts a trace into trips, and into the legs that its labels mark."""

import numpy as np

from edge_agent.intake.traces.trace import UNLABELLED, Trace
from fleet_core.arrays import Doubles, Flags
from fleet_core.roads.geometry import great_circle_m

GAP_S = 1200.0  # as in the GeoLife studies
TUNNEL_S, TUNNEL_SPEED = 5400.0, 3.0  # a longer gap is still one trip if it was crossed at this many m/s
LEAP_M, LEAP_SPEED = 1000.0, 140.0  # faster than any train
STAY_S, STAY_M = 480.0, 80.0


def trips_of(trace: Trace) -> list[slice]:
    """Stretches of two points or more, between gaps and stays."""
    time_s, degrees = trace.time_s, trace.degrees
    first = np.unique(time_s // 30, return_index=True)[1]
    last = np.searchsorted(time_s, time_s[first] + STAY_S)
    first, last = first[last < len(trace)], last[last < len(trace)]
    reach_m = np.maximum(*(great_circle_m(degrees[first], degrees[to]) for to in (last, (first + last) // 2)))
    first, last = first[reach_m < STAY_M], last[reach_m < STAY_M]
    edges = np.bincount(first + 1, minlength=len(trace) + 1) - np.bincount(last, minlength=len(trace) + 1)
    return _runs(np.cumsum(edges)[:-1] <= 0, _breaks(trace))


def legs_of(trace: Trace) -> list[slice]:
    """Stretches of two points or more under one label."""
    if not (known := trace.mode != UNLABELLED).any():
        return []
    return _runs(known, _breaks(trace) | (np.diff(trace.leg) != 0))


def leaps(step_m: Doubles, step_s: Doubles) -> Flags:
    return np.asarray((step_m > LEAP_M) & (step_m > LEAP_SPEED * step_s))


def _breaks(trace: Trace) -> Flags:
    step_m, step_s = great_circle_m(trace.degrees[:-1], trace.degrees[1:]), np.diff(trace.time_s)
    tunnel = (step_s < TUNNEL_S) & (step_m > TUNNEL_SPEED * step_s)
    return np.asarray((step_s > GAP_S) & ~tunnel | leaps(step_m, step_s))


def _runs(inside: Flags, breaks: Flags) -> list[slice]:
    joined = inside[:-1] & inside[1:] & ~breaks
    ends = np.flatnonzero(np.diff(joined, prepend=False, append=False)).reshape(-1, 2)
    return [slice(first, last + 1) for first, last in ends.tolist()]
