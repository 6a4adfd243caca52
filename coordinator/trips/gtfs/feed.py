"""One GTFS feed, checked and held as arrays."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from coordinator.trips.gtfs.archive import Archive, open_archive
from coordinator.trips.gtfs.calendar import Calendar, read_calendar
from coordinator.trips.gtfs.calls import Calls, read_calls, read_runs
from coordinator.trips.gtfs.fares import Fare, read_fares
from coordinator.trips.table import Table
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError
from fleet_core.roads.geometry import offsets

MOST_FAULTY = 0.05  # of the trips. Published feeds often have a few, and the rest are worth serving
FORBIDDEN = -1
BASIC_MODES = {0: "tram", 1: "subway", 2: "rail", 4: "ferry", 5: "tram", 6: "cable", 7: "cable", 12: "rail"}
EXTENDED_MODES = {1: "rail", 3: "rail", 4: "subway", 5: "subway", 6: "subway", 9: "tram", 10: "ferry"}
EXTENDED_MODES |= {12: "ferry", 13: "cable", 14: "cable"}


@dataclass(frozen=True)
class Route:
    id: str
    name: str
    long_name: str
    mode: str
    color: str | None
    agency_id: str
    agency: str


@dataclass(frozen=True, eq=False)
class Stops:
    ids: list[str]
    names: list[str]
    zones: list[str]
    points: Doubles


@dataclass(frozen=True, eq=False)
class Trips:
    ids: list[str]
    headsigns: list[str]
    route: Indices
    service: Indices
    shape: Indices  # -1 if it has none


@dataclass(frozen=True, eq=False)
class Feed:
    agencies: str
    timezone: str
    stops: Stops
    routes: list[Route]
    trips: Trips
    calls: Calls
    run_trip: Indices
    run_shift: Indices
    calendar: Calendar
    first_point: Indices  # (shapes + 1,)
    points: Doubles
    transfers: Indices  # (n, 3) from stop, to stop, and the least seconds or FORBIDDEN
    fares: tuple[Fare, ...]
    warnings: list[str]


def read_feed(path: Path) -> Feed:
    with open_archive(path) as archive:
        agency = archive.required("agency.txt", "agency_name", "agency_timezone")
        zones = agency.parse("agency_timezone", _zone, object, "Give a name such as Europe/Berlin")
        agencies = dict(zip(agency.text("agency_id"), agency.text("agency_name"), strict=True))
        stop_table = archive.required("stops.txt", "stop_id", "stop_lat", "stop_lon")
        stop_table, stop_ids = stop_table.rows(stop_table.whole("location_type", 0, 9, 0) < 2).keyed(
            "stop_id"
        )
        points = stop_table.points("stop_lat", "stop_lon", np.nan)
        points[np.isnan(points).any(axis=1)] = 0  # as many feeds write a position that they do not know
        route_table, route_ids = archive.required("routes.txt", "route_id", "route_type").keyed("route_id")
        calendar, services = read_calendar(archive)
        first_point, shape_points, shapes = _read_shapes(archive)
        table, trip_ids = archive.required("trips.txt", "route_id", "service_id", "trip_id").keyed("trip_id")
        trips = Trips(
            ids=list(trip_ids),
            headsigns=table.text("trip_headsign"),
            route=table.refer("route_id", route_ids, "routes.txt"),
            service=table.parse("service_id", lambda one: services.get(one, -1), np.int64),
            shape=table.parse("shape_id", lambda one: shapes.get(one, -1), np.int64),
        )
        calls, faults = read_calls(archive, trip_ids, stop_ids, points)
        for trip in np.flatnonzero(trips.service < 0).tolist():
            faults[trip] = f"{table.where(trip)}: no calendar lists its service_id"
        for trip in np.flatnonzero(np.diff(calls.first) < 2).tolist():
            faults[trip] = f"{table.where(trip)}: stop_times.txt gives the trip fewer than two stops"
        for call in np.flatnonzero((~points.any(axis=1)).take(calls.stop)):
            trip = int(np.searchsorted(calls.first, call, "right")) - 1
            faults[trip] = f"{stop_table.where(calls.stop[call])}: a stop that trips call at has no position"
        warnings = _excuse(faults, len(table))
        run_trip, run_shift = read_runs(
            archive, trip_ids, calls, ~np.isin(np.arange(len(table)), list(faults))
        )
        return Feed(
            agencies=", ".join(dict.fromkeys(agencies.values())),
            timezone=zones[0],
            stops=Stops(list(stop_ids), stop_table.text("stop_name"), stop_table.text("zone_id"), points),
            routes=_routes(route_table, agencies),
            trips=trips,
            calls=calls,
            run_trip=run_trip,
            run_shift=run_shift,
            calendar=calendar,
            first_point=first_point,
            points=shape_points,
            transfers=_read_transfers(archive, stop_table),
            fares=read_fares(archive, len(agencies) > 1),
            warnings=warnings,
        )


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except OSError:
        raise ValueError(name) from None


def _excuse(faults: dict[int, str], trips: int) -> list[str]:
    if not faults:
        return []
    first = faults[min(faults)]
    if len(faults) > MOST_FAULTY * trips:
        raise InputError(f"{first}. {len(faults):,} of {trips:,} trips cannot be used. Mend the feed")
    return [f"{first}. {len(faults):,} of {trips:,} trips cannot be used, and are left out"]


def _routes(table: Table, agencies: dict[str, str]) -> list[Route]:
    kinds = table.whole("route_type", 0, 9999).tolist()
    columns = map(table.text, ("route_id", "route_short_name", "route_long_name", "route_color", "agency_id"))
    return [
        Route(
            id=key,
            name=short or long or key,
            long_name=long,
            mode=BASIC_MODES.get(kind) or EXTENDED_MODES.get(kind // 100, "bus"),
            color=f"#{color[-6:].lower()}" if re.fullmatch("#?[0-9A-Fa-f]{6}", color) else None,
            agency_id=agency,
            agency=agencies.get(agency, next(iter(agencies.values()))),
        )
        for kind, key, short, long, color, agency in zip(kinds, *columns, strict=True)
    ]


def _read_shapes(archive: Archive) -> tuple[Indices, Doubles, dict[str, int]]:
    table = archive.optional("shapes.txt", "shape_id", "shape_pt_lat", "shape_pt_lon", "shape_pt_sequence")
    ids: dict[str, int] = {}
    shape = table.parse("shape_id", lambda one: ids.setdefault(one, len(ids)), np.int64)
    order = np.lexsort((table.numbers("shape_pt_sequence", 0, np.inf), shape))
    points = table.points("shape_pt_lat", "shape_pt_lon")[order]
    return offsets(np.bincount(shape, minlength=len(ids))), points, {key: i for key, i in ids.items() if key}


def _read_transfers(archive: Archive, stops: Table) -> Indices:
    """Rules between stops. One that names a station holds for its platforms, unless they have their own."""
    table = archive.optional("transfers.txt", "transfer_type")
    narrow = [table.given(f"{end}_{kind}_id") for end in ("from", "to") for kind in ("route", "trip")]
    table = table.rows(~np.logical_or.reduce(narrow))
    members = defaultdict(list)
    for row, names in enumerate(zip(stops.text("stop_id"), stops.text("parent_station"), strict=True)):
        for name in filter(None, names):
            members[name].append(row)
    kinds, least = table.whole("transfer_type", 0, 5, 0), table.whole("min_transfer_time", 0, 86_400, -1)
    listed = zip(table.text("from_stop_id"), table.text("to_stop_id"), kinds, least, strict=True)
    rules: dict[tuple[int, int], int] = {}
    for start, end, kind, seconds in sorted(listed, key=lambda one: -len(members[one[0]] + members[one[1]])):
        if kind == 3 or (kind == 2 and seconds >= 0):
            rules |= {
                (a, b): FORBIDDEN if kind == 3 else seconds for a in members[start] for b in members[end]
            }
    return np.array([(*pair, seconds) for pair, seconds in rules.items()], np.int64).reshape(-1, 3)
