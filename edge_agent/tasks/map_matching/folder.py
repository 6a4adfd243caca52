"""A study's folder: the true routes, and a folder for each operator with its traces and towers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge_agent.intake.files import list_folder
from edge_agent.tasks.map_matching.records import Reader
from edge_agent.tasks.map_matching.trips import Trace, Trip
from fleet_core.errors import InputError

ROUTES, TRACES, TOWERS = "routes", "traces", "towers"
SIMULATED = "SIMULATED"  # a file of this name marks generated data


@dataclass(frozen=True)
class Study:
    """Everything in one place, for baselines and scoring. No party of a federation holds this."""

    operators: tuple[str, ...]
    trips: Sequence[Trip]
    simulated: bool

    @property
    def pairs(self) -> list[tuple[str, ...]]:
        return sorted({tuple(trip.traces) for trip in self.trips if len(trip.traces) == 2})


def files_named(folder: Path, start: str) -> list[Path]:
    """The data files directly in the folder whose names begin so, such as traces-march.csv.gz."""
    return [
        file for file in list_folder(folder) if file.parent == folder and file.name.lower().startswith(start)
    ]


def operator_folders(folder: Path) -> dict[str, Path]:
    files = [file for file in list_folder(folder) if file.name.lower().startswith(TRACES)]
    found = {file.parent.name: file.parent for file in files if file.parent.parent == folder}
    if not found:
        raise InputError(
            f"{folder}: no operator's folder in it. Give each one, with traces.csv and towers.csv"
        )
    return found


def read_operator(reader: Reader, folder: Path) -> dict[str, Trace]:
    """All that one operator holds: each subscriber's records."""
    traces, towers = files_named(folder, TRACES), files_named(folder, TOWERS)
    if not traces or len(towers) > 1:
        raise InputError(
            f"{folder}: it needs files named traces*, and at most one named towers*. Rename them"
        )
    return reader.traces(traces, reader.towers(towers[0]) if towers else None)


def read_routes(reader: Reader, folder: Path) -> list[Trip]:
    files = files_named(folder, ROUTES)
    if not files:
        raise InputError(f"{folder}: no routes.csv in it. Training needs the true routes of some trips")
    return [trip for file in files for trip in reader.routes(file)]


def with_traces(trip: Trip, records: Mapping[str, Mapping[str, Trace]]) -> Trip:
    """The trip with what each of these operators recorded during it, if anything."""
    known = {name: people[trip.person] for name, people in records.items() if trip.person in people}
    during = {name: trace.between(trip.start_s, trip.end_s) for name, trace in known.items()}
    return replace(trip, traces={name: trace for name, trace in during.items() if len(trace)})


def read_study(reader: Reader, folder: Path) -> Study:
    records = {name: read_operator(reader, own) for name, own in operator_folders(folder).items()}
    every = [with_traces(trip, records) for trip in read_routes(reader, folder)]
    trips = [trip for trip in every if sum(map(len, trip.traces.values())) > 1]
    if not trips:
        raise InputError(
            f"{folder}: no operator has records of any route's subscriber during that route. "
            "Check that the files share their ids, their clock and the map"
        )
    if len(trips) < len(every):
        reader.notes.append(
            f"{folder}: {len(every) - len(trips):,} routes with under two records are left out"
        )
    return Study(tuple(records), trips, (folder / SIMULATED).exists())
