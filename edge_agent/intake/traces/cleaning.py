"""From a person's fixes to their trace: in order, without repeats, jumps or impossible positions."""

from collections.abc import Sequence

import numpy as np

from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.trace import UNLABELLED, Faults, Fixes, Trace
from edge_agent.intake.traces.trips import leaps
from edge_agent.intake.whereabouts import centre_of, clock_offsets_s, on_earth, swapped_in
from fleet_core.arrays import Doubles, Flags
from fleet_core.errors import InputError
from fleet_core.roads.geometry import great_circle_m

YEARS_S = (3.2e8, 4.1e9)  # about 1980, when GPS time began, to 2100
LONGEST_JUMP = 8  # points in a row
LEAST_JUMP_M = 40.0
JUMP_SPEED = (10.0, 0.4)  # m/s, and more for each second between fixes: sparse ones may hide a real U-turn
MOST_CLASHES = 0.2  # of the points
LEAST_CLASHES = 10
SOLAR = "People whose local clock was taken from the longitude; set data.timezone to be exact"


def clean(
    person: str, parts: Sequence[Fixes], settings: TraceData, faults: Faults, parting: str = ""
) -> Trace:
    """If the fixes might be several people's, `parting` says how to tell them apart."""
    place = f"person {person[:40]!r}"
    time_s, degrees = np.concatenate([p.time_s for p in parts]), np.concatenate([p.degrees for p in parts])
    mode = np.concatenate(
        [np.broadcast_to(p.mode, len(p.time_s)) for p in parts], dtype=np.int8, casting="unsafe"
    )
    offset_s = np.concatenate([np.broadcast_to(p.offset_s, len(p.time_s)) for p in parts])
    degrees = degrees[:, ::-1] if settings.coordinates == "swapped" else degrees

    swapped = swapped_in(degrees)
    degrees[swapped] = degrees[swapped, ::-1]
    faults.add("Points with latitude and longitude swapped, turned back", swapped.sum(), place)
    placed = on_earth(degrees)
    timed = (time_s > YEARS_S[0]) & (time_s < YEARS_S[1])
    faults.add("Points without a position in degrees, left out", (~placed).sum(), place)
    faults.add("Points without a time from 1980 to 2099, left out", (placed & ~timed).sum(), place)

    keep = np.flatnonzero(placed & timed)
    faults.add("Points out of order, sorted", (np.diff(time_s[keep]) < 0).sum(), place)
    keep = keep[np.argsort(time_s[keep], kind="stable")]
    repeats = np.flatnonzero(np.diff(time_s[keep]) == 0) + 1
    if parting and _clashes(time_s[keep], degrees[keep]) > max(MOST_CLASHES * len(keep), LEAST_CLASHES):
        raise InputError(f"{place} is often in two places at once. {parting}")
    faults.add("Points that repeat a time, left out", len(repeats), place)
    keep = np.delete(keep, repeats)
    jumps = jumps_in(time_s[keep], degrees[keep])
    faults.add("Points in GPS jumps, left out", jumps.sum(), place)
    keep = keep[~jumps]

    time_s, degrees, mode, offset_s = time_s[keep], degrees[keep], mode[keep], offset_s[keep]
    if (unknown := np.isnan(offset_s)).any():
        faults.add(SOLAR, not settings.timezone, place)
        offset_s[unknown] = clock_offsets_s(time_s[unknown], centre_of(degrees)[1], settings.timezone)
    leg = np.where(mode == UNLABELLED, -1, np.cumsum(np.diff(mode, prepend=UNLABELLED) != 0))
    return Trace(person, time_s, degrees, time_s + offset_s, mode, leg)


def _clashes(time_s: Doubles, degrees: Doubles) -> int:
    """Two people's loggers need not tick in the same second, so any impossible step counts."""
    return int(leaps(great_circle_m(degrees[:-1], degrees[1:]), np.diff(time_s)).sum())


def jumps_in(time_s: Doubles, degrees: Doubles) -> Flags:
    """Short runs of points that leap away and leap back. A leap that lasts is left to cut the trip."""
    step_m, step_s = great_circle_m(degrees[:-1], degrees[1:]), np.diff(time_s)
    fast = (step_m > LEAST_JUMP_M) & (step_m > step_s * (JUMP_SPEED[0] + JUMP_SPEED[1] * step_s))
    starts, jumps = np.flatnonzero(fast), np.zeros(len(time_s), bool)
    for length in range(1, LONGEST_JUMP + 1):
        away = starts[starts + length < len(fast)]
        away = away[fast[away + length] & ~jumps[away] & ~jumps[away + 1] & ~jumps[away + length]]
        direct_m = great_circle_m(degrees[away], degrees[away + length + 1])
        away = away[np.minimum(step_m[away], step_m[away + length]) > 1.25 * direct_m]
        # The sound point between two jumps looks like one itself.
        away = away[~np.isin(away - length, away) | np.isin(away - 2 * length, away)]
        jumps[(away[:, None] + np.arange(1, length + 1)).ravel()] = True
    return jumps
