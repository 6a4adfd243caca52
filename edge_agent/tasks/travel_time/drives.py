"""Finds each person's drives in their traces, and lays them on the map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from edge_agent.intake.traces.reader import TraceReader
from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.trace import MODES, UNLABELLED, Faults, Trace
from edge_agent.intake.traces.trips import legs_of, trips_of
from edge_agent.tasks.mode.features import features_of, plane
from edge_agent.tasks.mode.segments import WALKING, changes
from edge_agent.tasks.travel_time.routes import KINDS, SIDE, Route, on_cells, on_streets, streets_at, thinned
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError
from fleet_core.roads.geometry import distances_along, great_circle_m

CAR = MODES.index("car")
MOST_DRIVES = 2000  # of a person, the newest
LEAST_S, MOST_S, LEAST_M = 60.0, 4 * 3600.0, 500.0
MOTORIZED = 5.5  # m/s, at the 95th percentile
SLOW = "Trips that stay under 20 km/h, left out as walked or cycled; data.drives=all keeps them"
PARKED_M = 30.0


class TravelTimeData(TraceData, frozen=True):
    PATH_KEYS: ClassVar = {"paths": ".+", "graph": ".+"}

    graph: str | None = None  # the map. Without one, routes lie on cells
    drives: Literal["auto", "labelled", "all"] = "auto"  # auto: those labelled car, if anyone has labels
    cell_m: Annotated[float, Meta(ge=100, le=100_000)] = 2000.0
    test_share: Annotated[float, Meta(gt=0, lt=1)] = 0.2  # the newest of all drives, in a simulation


@dataclass(frozen=True, eq=False)
class Drive:
    depart_s: float  # on the local clock
    seconds: float
    line: Doubles


@dataclass(frozen=True, eq=False)
class Drives:
    """One person's, oldest first."""

    depart_s: Doubles
    seconds: Doubles
    length_m: Doubles
    amounts: Doubles  # (n, kinds)
    areas: Doubles  # (n, cells)

    @classmethod
    def of(cls, laid: Sequence[tuple[Drive, Route]]) -> "Drives":
        depart_s, seconds, length_m = np.reshape(
            [(d.depart_s, d.seconds, r.length_m) for d, r in laid], (-1, 3)
        ).T
        amounts, areas = [route.amounts for _, route in laid], [route.areas for _, route in laid]
        return cls(
            depart_s,
            seconds,
            length_m,
            np.reshape(amounts, (-1, len(KINDS))),
            np.reshape(areas, (-1, SIDE**2)),
        )


def read_drives(reader: TraceReader, settings: TravelTimeData) -> dict[str, Drives]:
    found: dict[str, tuple[list[Drive], list[Drive]]] = {}
    by_labels, unmotorized = settings.drives == "labelled", Faults()
    for trace in reader:
        by_labels |= settings.drives == "auto" and bool((trace.mode != UNLABELLED).any())
        labelled = [leg for leg in legs_of(trace) if trace.mode[leg.start] == CAR]
        trips = [] if by_labels else trips_of(trace)
        rides = (
            trips if settings.drives == "all" else [ride for trip in trips if (ride := _ride(trace, trip))]
        )
        unmotorized.add(SLOW, len(trips) - len(rides), f"person {trace.person[:40]!r}")
        found[trace.person] = _drives(trace, labelled), _drives(trace, rides)
    people = {person: own[not by_labels] for person, own in found.items()}
    if not by_labels:
        reader.faults.absorb(unmotorized)
    for person in [person for person, drives in people.items() if not drives]:
        kind = "labelled car or taxi; data.drives=all takes any trip" if by_labels else "of 500 m or more"
        reader.faults.add(f"People with no drive {kind}", 1, repr(person[:40]))
    laid = {person: _laid(person, drives, settings, reader.faults) for person, drives in people.items()}
    lines = [drive.line for drives in people.values() for drive in drives]
    if lines and settings.graph and not any(laid.values()):
        turned = np.abs(lines[0][:, 1]).max() <= 90 and on_streets(
            streets_at(settings.graph), lines[0][:, ::-1], 1e3
        )
        fix = (
            "Latitude and longitude are swapped: set data.coordinates"
            if turned
            else "Give the map of their city"
        )
        raise InputError(f"{settings.graph}: none of the {len(lines):,} drives lies on this map. {fix}")
    return {person: Drives.of(own) for person, own in laid.items()}


def _ride(trace: Trace, trip: slice) -> slice | None:
    """The trip without a walk at either end, if a motor was needed. A crawl in the middle is a jam, and stays."""
    time_s, degrees = trace.time_s[trip], trace.degrees[trip]
    ends = np.unique(np.r_[0, changes(time_s, degrees), len(time_s) - 1])
    fast = np.flatnonzero(np.diff(distances_along(degrees)[ends]) > WALKING * np.diff(time_s[ends]))
    if not len(fast):
        return None
    ride = slice(ends[fast[0]], ends[fast[-1] + 1] + 1)
    measured = features_of(time_s[ride], plane(time_s[ride], degrees[ride]))
    if measured.top_speed + measured.peak < np.log(MOTORIZED):
        return None
    return slice(trip.start + ride.start, trip.start + ride.stop)


def _drives(trace: Trace, parts: Sequence[slice]) -> list[Drive]:
    drives = []
    for part in parts[-MOST_DRIVES:]:
        degrees = trace.degrees[part]
        leaves, arrives = (
            int((great_circle_m(own[0], own) > PARKED_M).argmax()) for own in (degrees, degrees[::-1])
        )
        first, last = part.start + max(leaves - 1, 0), part.stop - max(arrives, 1)
        if LEAST_S <= (seconds := trace.time_s[last] - trace.time_s[first]) <= MOST_S:
            line = thinned(trace.degrees[first : last + 1])
            drives += (
                [Drive(trace.local_s[first], seconds, line)] if distances_along(line)[-1] >= LEAST_M else []
            )
    return drives


def _laid(
    person: str, drives: list[Drive], settings: TravelTimeData, faults: Faults
) -> list[tuple[Drive, Route]]:
    if not settings.graph:
        return [(drive, on_cells(drive.line, settings.cell_m)) for drive in drives]
    routes = [on_streets(streets_at(settings.graph), drive.line, settings.cell_m) for drive in drives]
    faults.add("Drives off the map's roads, left out", routes.count(None), f"person {person[:40]!r}")
    return [(drive, route) for drive, route in zip(drives, routes, strict=True) if route]
