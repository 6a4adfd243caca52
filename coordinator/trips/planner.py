"""The planner: answers each request from the city and the live conditions, and remembers nothing of it."""

import contextlib
import logging
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from coordinator.trips.atlas.places import Gazetteer, read_places
from coordinator.trips.city import City, load_city
from coordinator.trips.gtfs.calendar import day_start
from coordinator.trips.gtfs.feed import Feed
from coordinator.trips.live.conditions import Conditions
from coordinator.trips.prices import Prices
from coordinator.trips.query import Query, departure
from coordinator.trips.records import TRAVEL_MODES, Info, Option, Place, Plan, PlanRequest, Point, Waypoint
from coordinator.trips.settings import TripSettings
from coordinator.trips.streets.options import Streets
from coordinator.trips.streets.router import Anchor
from coordinator.trips.transit.options import Transit
from coordinator.trips.transit.shapes import place_stops
from fleet_core.errors import InputError
from fleet_core.roads.geometry import distances_along

AT_LANDMARK_M, NEAR_LANDMARK_M = 25.0, 400.0
NO_ROUTE = {
    "walk": "It is too far to walk.",
    "bike": "It is too far to cycle, or there is no way to.",
    "car": "No road for cars joins these places.",
}

log = logging.getLogger(__name__)


class Planner:
    """Any number of threads may call it."""

    def __init__(self, city: City, settings: TripSettings) -> None:
        self.city, self._settings = city, settings
        self.zone = ZoneInfo(settings.timezone or (city.feeds[0].timezone if city.feeds else "UTC"))
        self.conditions = Conditions(settings, city.car, city.feeds, self.zone)
        self.places = Gazetteer([*(read_places(settings.places) if settings.places else ()), *city.places])
        self._prices = Prices.of(settings.costs, city.feeds)
        self._streets = Streets(city.footpaths.roads, city.bike, city.car, settings.streets, self._prices)
        self._transit = Transit(city.feeds, city.footpaths, settings, self._prices) if city.feeds else None
        self._last_calls = [int(feed.calls.arrive.max() + feed.run_shift.max()) for feed in city.feeds]
        for feed, fares in zip(city.feeds, self._prices.fares, strict=True):
            for warning in feed.warnings:
                log.warning("%s", warning)
            if len(fares) < len(feed.fares):
                log.warning(
                    "%s: fares not in %s give way to costs.fare", feed.agencies, self._prices.currency
                )

    def plan(self, request: PlanRequest) -> Plan:
        """Raises InputError for a point off the map, or a day that no feed covers."""
        now = time.time()
        start, end = self.anchor(request.origin, "origin"), self.anchor(request.destination, "destination")
        if request.origin == request.destination:
            raise InputError("the origin and the destination are the same place. Change one of them")
        origin, destination = (Waypoint(self._name(one), *one.point.tolist()) for one in (start, end))
        query = Query(origin, destination, start, end, departure(request.depart, self.zone, now), self.zone)
        options: list[Option] = []
        notes: list[str] = []
        for mode in (one for one in TRAVEL_MODES if one in request.modes):
            if mode == "transit":
                options += self._by_transit(query, now, [one for one in options if one.mode == "walk"], notes)
            elif found := self._streets.options(mode, query, self.conditions.speeds()):
                options += found
            else:
                notes.append(NO_ROUTE[mode])
        options = list(map(self._prices.in_fares, options))
        return Plan(
            depart=query.local(query.depart), currency=self._prices.currency, notes=notes, options=options
        )

    def anchor(self, point: Point, what: str = "point") -> Anchor:
        snap_m = self._settings.streets.snap_m
        if anchor := self._streets.walk.anchor(np.array([point.lat, point.lon], np.float64), snap_m):
            return anchor
        south, west, north, east = self.city.bounds
        swapped = south <= point.lon <= north and west <= point.lat <= east
        raise InputError(
            f"the {what} is off the map: no street is within {snap_m:g} m of it. "
            + ("Give the latitude first" if swapped else "Choose a point near a street")
            + f", from latitude {south:.3f} to {north:.3f} and longitude {west:.3f} to {east:.3f}"
        )

    def nearest(self, point: Point) -> Place:
        anchor = self.anchor(point)
        if mark := self.places.landmark(anchor.point, AT_LANDMARK_M):
            return Place(mark.name, point.lat, point.lon, mark.kind, mark.detail)
        return Place(self._name(anchor), point.lat, point.lon, "street")

    def info(self) -> Info:
        now = datetime.now(self.zone).replace(microsecond=0)
        firsts = [feed.calendar.first_day for feed in self.city.feeds]
        lasts = [feed.calendar.last_day for feed in self.city.feeds]
        weeks = 0
        if not any(first <= now.date() <= last for first, last in zip(firsts, lasts, strict=True)) and firsts:
            weeks = -((now.date() - max(firsts)).days // 7)
        traffic = self._settings.traffic
        return Info(
            bounds=self.city.bounds,
            timezone=self.zone.key,
            currency=self._prices.currency,
            first_day=min(firsts, default=None),
            last_day=max(lasts, default=None),
            now=now,
            default_depart=now + timedelta(weeks=weeks),
            attribution=self.city.attribution,
            traffic=bool(traffic.sensors or traffic.speeds),
            realtime=bool(self._settings.realtime),
        )

    def warm_up(self) -> None:
        """Loads the kernels, so that the first traveller does not wait for them."""
        origin, destination = (Point(*one) for one in self.city.footpaths.roads.junctions[[0, -1]].tolist())
        with contextlib.suppress(InputError):
            self.plan(PlanRequest(origin, destination, self.info().default_depart.isoformat()))
        line = np.array([[0.0, 0.0], [0.0, 0.01]])  # that plan may have had no ride in it
        place_stops(line, distances_along(line), line)

    def _name(self, anchor: Anchor) -> str:
        roads = self.city.footpaths.roads
        if street := max(roads.names[name] for name in map(int, roads.name[anchor.edges])):
            return street
        mark = self.places.landmark(anchor.point, NEAR_LANDMARK_M)
        return f"Near {mark.name}" if mark else "A point on the map"

    def _by_transit(self, query: Query, now: float, walks: list[Option], notes: list[str]) -> list[Option]:
        if self._transit is None:
            notes.append("This planner has no timetables.")
            return []
        day = query.local(query.depart).date()
        feeds = zip(self.city.feeds, self._last_calls, strict=True)
        lapsed = [feed for feed, last_s in feeds if not _covers(feed, last_s, day, query.depart)]
        periods = [
            f"{one.agencies} runs from {one.calendar.first_day} to {one.calendar.last_day}" for one in lapsed
        ]
        if len(lapsed) == len(self.city.feeds):
            raise InputError(
                f"{day} is outside the timetables: {'; '.join(periods)}. Choose a day in them, or leave out transit"
            )
        notes += [f"The timetable of {period}, so it is left out." for period in periods]
        if self.conditions.lacks_updates(now, query.depart):
            notes.append("Live updates are missing, so some times are the timetable's.")
        if not (options := self._transit.options(query, self.conditions.updates(now, query.depart))):
            notes.append(self._transit.why_none(query))
        elif not (options := [one for one in options if all(one.walk_s < walk.walk_s for walk in walks)]):
            notes.append("Public transport would mean more walking than going on foot.")
        return options


def _covers(feed: Feed, last_call_s: int, day: date, depart: int) -> bool:
    """The last day's service may run on past midnight."""
    first, last = feed.calendar.first_day, feed.calendar.last_day
    return first <= day and (day <= last or depart <= day_start(last, feed.timezone) + last_call_s)


@contextlib.contextmanager
def open_planner(settings: TripSettings) -> Iterator[Planner]:
    """A planner that follows its live sources until the block ends."""
    planner = Planner(load_city(settings), settings)
    with planner.conditions.following():
        yield planner
