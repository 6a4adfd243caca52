"""Reads an operator's towers and traces, and true routes. A fault in one record costs that record alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import Table, listing
from edge_agent.tasks.map_matching import columns
from edge_agent.tasks.map_matching.hmm import EXACT, GPS, Hmm
from edge_agent.tasks.map_matching.streets import OFF_MAP_M, Streets
from edge_agent.tasks.map_matching.towers import Towers
from edge_agent.tasks.map_matching.trips import Trace, Trip, pooled
from fleet_core.arrays import Doubles, Flags, Indices
from fleet_core.errors import InputError
from fleet_core.vertical.ids import normalize

SAME_PLACE_M = 50.0
ON_THE_ROAD_M = 2.0
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")


@dataclass
class Reader:
    """`notes` gathers one sentence for each kind of fault in each file. They go into reports, so name nobody."""

    streets: Streets
    settings: DataSettings = field(default_factory=DataSettings)
    region: str | None = None  # of phone numbers without a country code
    notes: list[str] = field(default_factory=list)
    by_tower: bool = False  # whether any traces so far named towers

    def towers(self, path: Path) -> Towers:
        places: dict[tuple[str, str], Doubles] = {}
        for table in columns.tables([path], self.settings):
            xy = self._positions(table)
            if xy is None:
                raise InputError(f"{table.place}: no positions among {listing(table.names)}. Add lat and lon")
            cells = _cells(table, columns.required(table, "tower", columns.bare_id(table)))
            blank = np.isnan(xy).any(axis=1) | np.array([not cell for _, cell in cells])
            self._note(table, blank, "towers without an id or a position are left out")
            disputed = np.zeros(len(xy), bool)
            for row in np.flatnonzero(~blank):
                if not np.hypot(*(places.setdefault(cells[row], xy[row]) - xy[row])) <= SAME_PLACE_M:
                    places[cells[row]], disputed[row] = np.full(2, np.nan), True
            self._note(table, disputed, "towers whose id is repeated at another place are left out")
        return Towers(places)

    def traces(self, paths: Sequence[Path], towers: Towers | None) -> dict[str, Trace]:
        """All of each subscriber's records, from tables of subscriber, time, and either tower or position."""
        found: dict[str, list[Trace]] = {}
        for table in columns.tables(paths, self.settings):
            xy, column = self._positions(table), columns.optional(table, "tower")
            if towers and column is not None:
                xy, self.by_tower = towers.locate(_cells(table, column)), True
                unknown = sorted(set(table.body[column][np.isnan(xy[:, 0])]))
                fault = f"records of unknown towers are left out. Add {listing(unknown, 3)} to the towers"
                self._note(table, np.isnan(xy[:, 0]), fault)
            elif xy is None:
                fix = (
                    "Add a tower column, or lat and lon" if column is None else "Give the table of towers too"
                )
                raise InputError(f"{table.place}: no positions among {listing(table.names)}. {fix}")
            else:
                self._note(table, np.isnan(xy.sum(axis=1)), "records without a position are left out")
            for (person, _), trace, _ in self._grouped(table, xy, None):
                found.setdefault(person, []).append(trace)
        return {person: distinct(pooled(parts)) for person, parts in found.items()}

    def routes(self, path: Path) -> list[Trip]:
        """Trips with their true routes, from points (subscriber, trip, time, lat, lon) such as a GPS log's."""
        trips = []
        for table in columns.tables([path], self.settings):
            xy = self._positions(table)
            if xy is None:
                raise InputError(f"{table.place}: no positions among {listing(table.names)}. Add lat and lon")
            self._note(table, np.isnan(xy.sum(axis=1)), "points without a position are left out")
            sample = self.streets.roads.projection.to_degrees(xy[:: len(xy) // 200 + 1])
            on_roads = len(self.streets.index.snap(sample, ON_THE_ROAD_M, 1).edge) > 0.95 * len(sample)
            hmm, instant = Hmm(self.streets, EXACT if on_roads else GPS), np.zeros(len(xy), bool)
            for (person, name), trace, row in self._grouped(table, xy, columns.required(table, "trip")):
                start_s, end_s = trace.time_s[[0, -1]].tolist()
                if start_s == end_s:
                    instant[row] = True
                else:
                    trips.append(Trip(person, name, start_s, end_s, route=hmm.route(trace)))
            self._note(table, instant, "trips that last no time are left out")
        return trips

    def _positions(self, table: Table) -> Doubles | None:
        degrees = columns.positions(table, self.settings, ("", "cell", "tower"))
        return None if degrees is None else self.streets.roads.projection.to_metres(degrees)

    def _grouped(
        self, table: Table, xy: Doubles, trip: int | None
    ) -> Iterator[tuple[tuple[str, str], Trace, int]]:
        """The sound rows of each subscriber and trip, in order of time, and the first one's number."""
        stand_in = columns.bare_id(table)
        stand_in = columns.optional(table, "trip") if stand_in is None else stand_in
        codes, labels = columns.subscribers(table, columns.required(table, "subscriber", stand_in))
        merged, people = pd.factorize(np.array([normalize(label, self.region) for label in labels], object))
        numbers, names = table.labels([] if trip is None else [trip])
        group, time_s = merged[codes] * len(names) + numbers, columns.seconds(table, self.settings)

        nameless = (people == "")[merged[codes]]
        self._note(table, nameless, "records without a subscriber are left out")
        placed = ~np.isnan(xy).any(axis=1)
        spot, spots = pd.factorize(np.nan_to_num(xy[:, 0] + 1j * xy[:, 1]))
        covered = self.streets.covers(np.column_stack([spots.real, spots.imag]))[spot]
        fault = f"records off the map, over {OFF_MAP_M / 1000:g} km from any road, are left out"
        self._note(table, placed & ~covered, f"{fault}. Check the map, and the order of lat and lon")

        rows = np.flatnonzero(placed & covered & ~nameless)
        rows = rows[np.argsort(group[rows], kind="stable")]
        early = rows[1:][(np.diff(group[rows]) == 0) & (np.diff(time_s[rows]) < 0)]
        self._note(table, np.isin(np.arange(len(xy)), early), "records out of order were sorted by time")
        rows = rows[np.lexsort((time_s[rows], group[rows]))]
        for own in np.split(rows, np.flatnonzero(np.diff(group[rows])) + 1) if len(rows) else ():
            person, number = divmod(group[own[0]], len(names))
            yield (people[person], names[number]), Trace(time_s[own], xy[own]), int(own[0])

    def _note(self, table: Table, rows: Flags, fault: str) -> None:
        if count := int(rows.sum()):
            more = f" and {count - 1:,} more" if count > 1 else ""
            self.notes.append(f"{table.place}, line {table.body.index[int(rows.argmax())]}{more}: {fault}")


def _cells(table: Table, column: int) -> list[tuple[str, str]]:
    def texts(among: list[int]) -> list[str]:
        codes, labels = table.labels(among)
        labels = [label.replace(".", "") if _THOUSANDS.fullmatch(label) else label for label in labels]
        plain = [(label.lstrip("0") or "0") if label.isdigit() else label.casefold() for label in labels]
        return [plain[code] for code in codes.tolist()]

    area = columns.optional(table, "area")
    return list(zip(texts([] if area is None else [area]), texts([column]), strict=True))


def distinct(trace: Trace) -> Trace:
    """Without repeated records, and in one order whatever that of the rows."""
    order: Indices = np.lexsort((trace.xy[:, 1], trace.xy[:, 0], trace.time_s))
    rows = np.column_stack([trace.time_s, trace.xy])[order]
    rows = rows[np.r_[True, np.diff(rows, axis=0).any(axis=1)]]
    return Trace(rows[:, 0].copy(), rows[:, 1:].copy())
