"""The slow, obvious way to find an earliest arrival, as a check on the planner.

It reads the GTFS with the csv module and runs Dijkstra's method over stops. Of the planner it takes only the
walking network with the stops joined to it, and the limits in the settings. It knows nothing of transfers.txt.
"""

import csv
import heapq
import io
import math
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from coordinator.trips.settings import TripSettings
from coordinator.trips.transit.footpaths import Footpaths

Row = dict[str, str]
Point = tuple[float, float]


class Call(NamedTuple):
    stop: int
    arrive: int
    depart: int
    pickup: bool
    drop_off: bool


def _seconds(clock: str) -> int:
    hours, minutes, seconds = map(int, clock.split(":"))
    return 3600 * hours + 60 * minutes + seconds


def _metres(a: Point, b: Point) -> float:
    lat1, lon1, lat2, lon2 = map(math.radians, (*a, *b))
    h = math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6_371_008.8 * math.asin(math.sqrt(h))


class SlowFeed:
    def __init__(self, path: str, first_stop: int) -> None:
        tables: dict[str, list[Row]] = defaultdict(list)
        with zipfile.ZipFile(path) as packed:
            for name in set(packed.namelist()) - {"shapes.txt"}:
                reader = csv.DictReader(io.StringIO(packed.read(name).decode("utf-8-sig")))
                tables[name] = [{key.strip(): value.strip() for key, value in row.items()} for row in reader]
        self._tables, self.stops = tables, len(tables["stops.txt"])
        self._numbers = {row["stop_id"]: first_stop + i for i, row in enumerate(tables["stops.txt"])}
        self._points = {
            row["stop_id"]: (float(row["stop_lat"]), float(row["stop_lon"])) for row in tables["stops.txt"]
        }
        by_trip = defaultdict(list)
        for row in tables.pop("stop_times.txt"):
            by_trip[row["trip_id"]].append(row)
        self._trips = {
            trip: self._calls(sorted(rows, key=lambda row: int(row["stop_sequence"])))
            for trip, rows in by_trip.items()
        }

    def _calls(self, rows: list[Row]) -> list[Call]:
        times: dict[int, list[int]] = {}
        latest = 0
        for i, row in enumerate(rows):
            for clock in (row["arrival_time"], row["departure_time"]) if row["arrival_time"] else ():
                latest = _seconds(clock) + 86_400 * (_seconds(clock) < latest)
                times.setdefault(i, []).append(latest)
        along = [0.0]
        for a, b in pairwise(rows):
            along.append(along[-1] + _metres(self._points[a["stop_id"]], self._points[b["stop_id"]]))
        for before, after in list(pairwise(times)):
            for i in range(before + 1, after):
                share = (along[i] - along[before]) / (along[after] - along[before])
                times[i] = [round(times[before][1] + share * (times[after][0] - times[before][1]))] * 2
        return [
            Call(
                self._numbers[row["stop_id"]],
                times[i][0],
                times[i][1],
                row.get("pickup_type") != "1",
                row.get("drop_off_type") != "1",
            )
            for i, row in enumerate(rows)
        ]

    def runs(self, day: date) -> list[tuple[int, list[Call]]]:
        """Each vehicle of that service day: what to add to its times to get Unix seconds, and its calls."""
        stamp, weekday = f"{day:%Y%m%d}", f"{day:%A}".lower()
        services = {
            row["service_id"]
            for row in self._tables["calendar.txt"]
            if row[weekday] == "1" and row["start_date"] <= stamp <= row["end_date"]
        }
        for row in self._tables["calendar_dates.txt"]:
            if row["date"] == stamp:
                (services.add if row["exception_type"] == "1" else services.discard)(row["service_id"])
        zone = ZoneInfo(self._tables["agency.txt"][0]["agency_timezone"])
        zero = int(datetime(day.year, day.month, day.day, 12, tzinfo=zone).timestamp()) - 43_200
        starts: dict[str, list[int]] = defaultdict(list)
        for row in self._tables["frequencies.txt"]:
            period = _seconds(row["start_time"]), _seconds(row["end_time"]), int(row["headway_secs"])
            starts[row["trip_id"]] += range(*period)
        return [
            (zero + start - calls[0].depart, calls)
            for row in self._tables["trips.txt"]
            if row["service_id"] in services and (calls := self._trips[row["trip_id"]])
            for start in starts[row["trip_id"]] or [calls[0].depart]
        ]


class SlowSearch:
    def __init__(self, settings: TripSettings, footpaths: Footpaths) -> None:
        self._limits, self._walk_ms = settings.transit, settings.streets.walk_kmh / 3.6
        self._feeds: list[SlowFeed] = []
        for path in settings.gtfs:
            self._feeds.append(SlowFeed(path, sum(feed.stops for feed in self._feeds)))
        self._roads = roads = footpaths.roads
        self._onward: dict[int, list[tuple[int, float]]] = defaultdict(list)
        self._backward: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for tail, head, metres in zip(
            roads.tail.tolist(), roads.head.tolist(), roads.length_m.tolist(), strict=True
        ):
            self._onward[tail].append((head, metres))
            self._backward[head].append((tail, metres))
        self._joined = list(zip(footpaths.junction.tolist(), footpaths.gap_m.tolist(), strict=True))
        self._transfers = [
            self._walks([(gap_m, junction)], self._onward, self._limits.transfer_m) | {stop: 0}
            for stop, (junction, gap_m) in enumerate(self._joined)
        ]
        self._xy = roads.projection.to_metres(roads.points) @ [1, 1j]
        self._edge_of = np.repeat(np.arange(len(roads.head)), np.diff(roads.first_point))

    def _walks(
        self, queue: list[tuple[float, int]], streets: dict[int, list[tuple[int, float]]], limit_m: float
    ) -> dict[int, int]:
        """Seconds to each stop within the limit."""
        reached: dict[int, float] = {}
        heapq.heapify(queue)
        while queue:
            metres, junction = heapq.heappop(queue)
            if junction not in reached and metres <= limit_m:
                reached[junction] = metres
                for neighbour, length in streets[junction]:
                    heapq.heappush(queue, (metres + length, neighbour))
        return {
            stop: round((reached[junction] + gap_m) / self._walk_ms)
            for stop, (junction, gap_m) in enumerate(self._joined)
            if junction in reached and reached[junction] + gap_m <= limit_m
        }

    def _end_walks(self, point: Point, leaving: bool) -> dict[int, int]:
        """By way of the nearest place on any street, found by trying every segment."""
        roads, xy = self._roads, self._xy
        here, step = roads.projection.to_metres(point) @ [1, 1j], np.diff(xy)
        share = np.clip(((here - xy[:-1]) * step.conj()).real / np.maximum(abs(step) ** 2, 1e-18), 0, 1)
        gaps = np.where(np.diff(self._edge_of) == 0, abs(xy[:-1] + share * step - here), np.inf)
        queue = []
        for segment in np.flatnonzero(gaps < gaps.min() + 1e-7):
            edge = self._edge_of[segment]
            pieces = abs(step[roads.first_point[edge] : roads.first_point[edge + 1] - 1])
            behind = pieces[: segment - roads.first_point[edge]].sum() + share[segment] * abs(step[segment])
            fraction = behind / max(pieces.sum(), 1e-9)
            along, junction = (1 - fraction, roads.head[edge]) if leaving else (fraction, roads.tail[edge])
            queue.append((float(gaps[segment] + along * roads.length_m[edge]), int(junction)))
        return self._walks(queue, self._onward if leaving else self._backward, self._limits.walk_m)

    def earliest_arrival(self, origin: Point, destination: Point, depart: datetime) -> int | None:
        """In Unix seconds, by at least one vehicle."""
        start, limits = int(depart.timestamp()), self._limits
        best = never = start + 60 * limits.horizon_min + 1
        days = [depart.date() + timedelta(days) for days in (-1, 0, 1)]
        runs: Sequence[tuple[int, list[Call]]] = [
            (shift, calls)
            for feed in self._feeds
            for day in days
            for shift, calls in feed.runs(day)
            if calls[-1].arrive + shift >= start and calls[0].depart + shift < never
        ]
        departures = defaultdict(list)
        for run, (shift, calls) in enumerate(runs):
            for i, call in enumerate(calls):
                if call.pickup and call.depart + shift >= start:
                    departures[call.stop].append((call.depart + shift, run, i))
        last_walks = self._end_walks(destination, leaving=False)
        queue = [(start + seconds, 0, False, stop) for stop, seconds in self._end_walks(origin, True).items()]
        heapq.heapify(queue)
        fewest_rides: dict[tuple[bool, int], int] = {}
        ridden_from: dict[tuple[int, int], int] = {}
        while queue and queue[0][0] < best:
            now, rides, alighting, stop = heapq.heappop(queue)
            if fewest_rides.get((alighting, stop), rides + 1) <= rides:
                continue
            fewest_rides[alighting, stop] = rides
            if alighting:
                best = min(best, now + last_walks.get(stop, never))
                for other, seconds in self._transfers[stop].items() if rides <= limits.transfers else ():
                    heapq.heappush(queue, (now + seconds + limits.change_s, rides, False, other))
                continue
            for leaves, run, i in departures[stop]:
                shift, calls = runs[run]
                if now <= leaves < best and i < (before := ridden_from.get((run, rides), len(calls))):
                    ridden_from[run, rides] = i
                    for call in calls[i + 1 : before + 1]:
                        if call.drop_off:
                            heapq.heappush(queue, (call.arrive + shift, rides + 1, True, call.stop))
        return best if best < never else None
