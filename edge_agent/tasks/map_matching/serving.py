"""Traces in, GeoJSON routes out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.tasks.map_matching.folder import with_traces
from edge_agent.tasks.map_matching.maps import is_map
from edge_agent.tasks.map_matching.scoring import Match
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trace, Trip, pooled
from fleet_core.arrays import Indices
from fleet_core.errors import InputError
from fleet_core.storage import write_durably

SILENCE_S = 600.0  # without a record from any operator, a trip is over
REST_S, REST_M = 1200.0, 1000.0  # so it is after this long near one place; ping-pong reaches that far
LONGEST_S = 3 * 3600.0  # a longer trip is cut, which bounds memory


def find_trips(records: Mapping[str, Mapping[str, Trace]]) -> Iterator[Trip]:
    """Cuts each subscriber's records, by operator, into trips at silences and at long rests."""
    for person in sorted({person for people in records.values() for person in people}):
        whole = pooled(people[person] for people in records.values() if person in people)
        for number, (start_s, end_s) in enumerate(_spells(whole), 1):
            yield with_traces(Trip(person, str(number), start_s, end_s), records)


def match_traces(
    streets: Streets, match: Match, records: Mapping[str, Mapping[str, Trace]]
) -> dict[str, Any]:
    """A GeoJSON FeatureCollection with a feature for each trip.

    A trip that cannot be matched has no geometry, and its property `problem` says why.
    """
    features = []
    for trip in find_trips(records):
        seen = pooled(trip.traces.values())
        if len(seen) < 2:
            features.append(feature(trip, None, {"problem": "it has one record, and a route needs two"}))
        elif not np.ptp(seen.xy, axis=0).any():
            features.append(feature(trip, None, {"problem": "all its records are at one place"}))
        elif trip.start_s == trip.end_s:
            features.append(feature(trip, None, {"problem": "all its records have the same time"}))
        else:
            features.append(route_feature(streets, trip, match(trip)))
    return collection(features)


def collection(features: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {"type": "FeatureCollection", "format": 1, "features": features}


def credit(roads: Path) -> dict[str, str]:
    return {"attribution": "© OpenStreetMap contributors, ODbL"} if is_map(roads) else {}


def check_out(out: Path) -> None:
    if out.is_dir() or not out.parent.is_dir() or out.suffix.lower() not in (".geojson", ".json"):
        raise InputError(f"{out}: give --out a name that ends in .geojson, in a folder that exists")


def write_geojson(routes: Mapping[str, Any], out: Path) -> str:
    """Returns a line for the terminal."""
    matched = sum(one["geometry"] is not None for one in routes["features"])
    if not matched:
        raise InputError("no trip could be matched. Check that the traces move, and lie on this map")
    try:
        write_durably(out, json.dumps(routes, ensure_ascii=False).encode())
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Choose another place") from None
    return f"Matched {matched:,} of {len(routes['features']):,} trips, and wrote {out}."


def route_feature(streets: Streets, trip: Trip, edges: Indices) -> dict[str, Any]:
    roads = streets.roads
    if not len(edges):
        return feature(trip, None, {"problem": "no route fits its records"})
    line = {"type": "LineString", "coordinates": roads.line(edges)[:, ::-1].round(6).tolist()}
    names = _without_repeats([roads.names[name] for name in roads.name[edges] if name])
    ways = _without_repeats(roads.way[edges].tolist())
    return feature(
        trip, line, {"length_m": round(roads.length_m[edges].sum()), "streets": names, "ways": ways}
    )


def feature(trip: Trip, geometry: dict[str, Any] | None, more: dict[str, Any]) -> dict[str, Any]:
    start, end = (str(np.datetime64(int(time_s), "s")) for time_s in (trip.start_s, trip.end_s))
    properties = {"subscriber": trip.person, "trip": int(trip.name), "start": start, "end": end}
    counts = {operator: len(trace) for operator, trace in trip.traces.items()}
    return {"type": "Feature", "geometry": geometry, "properties": properties | {"records": counts} | more}


def _without_repeats(items: Sequence[Any]) -> list[Any]:
    return [item for place, item in enumerate(items) if not place or item != items[place - 1]]


def _spells(trace: Trace) -> Iterator[tuple[float, float]]:
    for rows in np.split(np.arange(len(trace)), np.flatnonzero(np.diff(trace.time_s) > SILENCE_S) + 1):
        for first, last in _between_rests(Trace(trace.time_s[rows], trace.xy[rows])):
            cuts = np.linspace(first, last, int((last - first) // LONGEST_S) + 2)
            yield from zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True)


def _between_rests(trace: Trace) -> list[tuple[float, float]]:
    """A rest is REST_S or more within REST_M of one place. The trips on either side keep their way in and out."""
    times, spells, start_s, row = trace.time_s, [], float(trace.time_s[0]), 0
    while (beyond := int(np.searchsorted(times, times[row] + REST_S))) < len(times):
        centre = np.median(trace.xy[row : beyond + 1], axis=0)
        away = np.hypot(*(trace.xy[row : beyond + 1] - centre).T) > REST_M
        if away.any():
            row += max(1, int(np.searchsorted(times, times[row] + 60)) - row)
            continue
        distance_m = np.hypot(*(trace.xy[row:] - centre).T)
        stay = int(np.r_[distance_m > REST_M, True].argmax())
        there = row + np.flatnonzero(distance_m[:stay] <= np.median(distance_m[:stay]))
        if row:
            spells.append((start_s, float(times[there[0]])))
        if row + stay == len(times):
            return spells
        start_s, row = float(times[there[-1]]), row + stay
    return [*spells, (start_s, float(times[-1]))]
