"""stop_times.txt and frequencies.txt: when each trip calls where, with blank times filled in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from coordinator.trips.gtfs.archive import Archive
from coordinator.trips.table import Table
from fleet_core.arrays import Doubles, Flags, Indices, Ints
from fleet_core.roads.geometry import distances_along, offsets, spans

DAY_S = 86_400
MOST_HOURS = 7 * 24
MOST_RUNS = 5_000_000
BOARD, ALIGHT = 1, 2
CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d))?")
CLOCK_FIX = "Write it as HH:MM:SS, with hours past 24 after midnight"


@dataclass(frozen=True, eq=False)
class Calls:
    """Trip t's calls are first[t]:first[t + 1]. Times are seconds from the start of the service day."""

    first: Indices
    stop: Ints
    arrive: Ints
    depart: Ints
    allows: Ints  # BOARD and ALIGHT bits
    sequence: Indices


def clock_s(text: str) -> int:
    """-1 for a blank."""
    if not text:
        return -1
    if not (match := CLOCK.fullmatch(text)) or int(match[1]) >= MOST_HOURS:
        raise ValueError(text)
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)


def read_calls(
    archive: Archive, trips: Mapping[str, int], stops: Mapping[str, int], positions: Doubles
) -> tuple[Calls, dict[int, str]]:
    """Also the trips that cannot be used, each with the place and the reason."""
    columns = "trip_id", "arrival_time", "departure_time", "stop_id", "stop_sequence"
    table = archive.required("stop_times.txt", *columns)
    table = table.rows(
        ~(table.given("location_id") | table.given("location_group_id"))
    )  # on demand, in areas
    trip, sequence = table.refer("trip_id", trips, "trips.txt"), table.whole("stop_sequence", 0, np.inf)
    order = np.lexsort((sequence, trip))
    table, trip, sequence = table.rows(order), trip[order], sequence[order]
    stop = table.refer("stop_id", stops, "stops.txt")
    arrive, depart = (table.parse(name, clock_s, np.int64, CLOCK_FIX) for name in columns[1:3])
    times = np.column_stack([np.where(arrive < 0, depart, arrive), np.where(depart < 0, arrive, depart)])

    follows = np.diff(trip, prepend=-1) == 0
    at_an_end = ~follows | ~np.roll(follows, -1)
    repeated = follows & (np.diff(sequence, prepend=-1) == 0) & (np.diff(stop, prepend=-1) != 0)
    untimed = at_an_end & (times[:, 0] < 0)
    backward = _pass_midnight(times, trip)
    faults = {
        int(trip[row]): f"{table.where(row)}: {reason}"
        for rows, reason in (
            (backward, "the time is before the trip's previous one"),
            (untimed, "a trip's first and last stop need a time"),
            (repeated, "two stops of a trip have the same stop_sequence"),
        )
        for row in np.flatnonzero(rows)[::-1]
    }
    times[untimed] = 0
    _fill_blanks(times, trip, table, positions[stop])
    allows = BOARD * (table.whole("pickup_type", 0, 3, 0) != 1)
    allows += ALIGHT * (table.whole("drop_off_type", 0, 3, 0) != 1)
    first = offsets(np.bincount(trip, minlength=len(trips)))
    stop32, arrive32, depart32, allows32 = (one.astype(np.int32) for one in (stop, *times.T, allows))
    return Calls(first, stop32, arrive32, depart32, allows32, sequence), faults


def _pass_midnight(times: Indices, trip: Indices) -> Flags:
    """Some feeds write 00:05 for 24:05. Mends that in place, and returns the rows that still go back in time."""
    flat = times.reshape(-1)
    known = np.flatnonzero(flat >= 0)
    within = np.diff(trip[known // 2], prepend=-1) == 0
    days = np.cumsum(within & (np.diff(flat[known], prepend=0) < -DAY_S // 2))
    flat[known] += DAY_S * (days - np.maximum.accumulate(np.where(within, 0, days)))
    backward = np.zeros(len(trip), bool)
    backward[known[within & (np.diff(flat[known], prepend=0) < 0)] // 2] = True
    return backward


def _fill_blanks(times: Indices, trip: Indices, table: Table, points: Doubles) -> None:
    """In proportion to shape_dist_traveled where a trip gives it throughout, and else to straight lines."""
    timed, blank = np.flatnonzero(times[:, 0] >= 0), np.flatnonzero(times[:, 0] < 0)
    if not len(blank):
        return
    stated = table.numbers("shape_dist_traveled", -np.inf, np.inf, np.nan)
    shrinks = (np.diff(stated, prepend=0) < 0) & (np.diff(trip, prepend=-1) == 0)
    along = np.where(np.isin(trip, trip[np.isnan(stated) | shrinks]), distances_along(points), stated)
    following = np.searchsorted(timed, blank)
    before, after = timed[following - 1], timed[following]
    whole = along[after] - along[before]
    by_count = (blank - before) / (after - before)
    share = np.divide(along[blank] - along[before], whole, out=by_count, where=whole > 0)
    times[blank] = np.round(times[before, 1] + share * (times[after, 0] - times[before, 1]))[:, None]


def read_runs(
    archive: Archive, trips: Mapping[str, int], calls: Calls, usable: Flags
) -> tuple[Indices, Indices]:
    """A day's departures: each one's trip, and what it adds to that trip's times. Most trips run once."""
    table = archive.optional("frequencies.txt", "trip_id", "start_time", "end_time", "headway_secs")
    table = table.rows(usable[table.refer("trip_id", trips, "trips.txt")])
    trip, headway = table.refer("trip_id", trips, "trips.txt"), table.whole("headway_secs", 1, 7 * DAY_S)
    start, end = (
        table.parse(name, lambda text: clock_s(text or "none"), np.int64, CLOCK_FIX)
        for name in ("start_time", "end_time")
    )
    end += DAY_S * (end < start)
    counts = np.maximum(-((start - end) // headway), 1)
    if counts.sum() > MOST_RUNS:
        table.refuse(
            int(counts.argmax()), "headway_secs", f"The feed makes over {MOST_RUNS:,} runs. Check it"
        )
    row = np.repeat(np.arange(len(trip)), counts)
    shift = (start - calls.depart[calls.first[trip]])[row] + spans(0 * counts, counts) * headway[row]
    once = np.setdiff1d(np.flatnonzero(usable), trip)
    return np.concatenate([once, trip[row]]), np.concatenate([0 * once, shift])
