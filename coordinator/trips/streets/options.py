"""The options that use streets alone: one on foot, and up to two each by bicycle and by car."""

import math
from collections import Counter

import numpy as np

from coordinator.trips import polyline
from coordinator.trips.prices import Prices
from coordinator.trips.query import Query
from coordinator.trips.records import Leg, Option, TravelMode
from coordinator.trips.settings import StreetSettings
from coordinator.trips.streets.router import Path, Router
from coordinator.trips.streets.search import Speeds
from fleet_core.roads.geometry import great_circle_m
from fleet_core.roads.network import ROAD_CLASSES, Roads

# How many times a cyclist who seeks quiet counts a minute on each class of road
STRESS = {"motorway": 3.0, "trunk": 3.0, "primary": 2.5, "secondary": 2.0, "tertiary": 1.4, "cycleway": 1.0}
USUAL_STRESS = 1.15
SECOND_CHOICE = 1.5  # how many times a minute on the first car route counts, in the search for another
MOST_SHARED, MOST_SLOWER = 0.7, 1.3  # for a second route to be offered
MOST_GAP = 3  # times snap_m, from a point to a street that takes vehicles


class Streets:
    def __init__(
        self, walk: Roads, bike: Roads, car: Roads, settings: StreetSettings, prices: Prices
    ) -> None:
        self._settings, self._prices = settings, prices
        self.walk = Router(walk, np.full(len(walk.head), settings.walk_kmh))
        self.bike = Router(bike, np.full(len(bike.head), settings.bike_kmh)) if len(bike.head) else None
        self.car = Router(car, car.speed_kmh, settings.junction_s) if len(car.head) else None
        self._stress = np.array([STRESS.get(name, USUAL_STRESS) for name in ROAD_CLASSES])[bike.road_class]

    def options(self, mode: TravelMode, query: Query, speeds: Speeds | None) -> list[Option]:
        settings = self._settings
        router = {"walk": self.walk, "bike": self.bike, "car": self.car}[mode]
        longest_m = 1000 * {"walk": settings.longest_walk_km, "bike": settings.longest_ride_km}.get(
            mode, math.inf
        )
        if router is None or great_circle_m(query.start.point, query.end.point) > longest_m:
            return []
        start, end = (
            router.anchor(one.point, MOST_GAP * settings.snap_m) for one in (query.start, query.end)
        )
        if start is None or end is None:
            return []
        speeds = speeds if mode == "car" else None
        trip = start, end, query.depart + self._walk_s(start.gap_m), query.monday, speeds
        if (first := router.route(*trip)) is None or not first[0].lengths_m.sum() <= longest_m:
            return []
        gap_m = start.gap_m + end.gap_m
        options = [self._option(mode, query, router, *first, gap_m, speeds)]
        if mode != "walk":
            again = np.ones(len(router.roads.head))
            again[first[0].edges] = SECOND_CHOICE
            second = router.route(*trip, self._stress if mode == "bike" else again)
            if second and second[1] <= MOST_SLOWER * first[1]:
                lengths = second[0].lengths_m
                if lengths[np.isin(second[0].edges, first[0].edges)].sum() < MOST_SHARED * lengths.sum():
                    options.append(self._option(mode, query, router, *second, gap_m, speeds, options[0]))
        return options

    def _walk_s(self, metres: float) -> float:
        return metres / self._settings.walk_kmh * 3.6

    def _option(
        self,
        mode: TravelMode,
        query: Query,
        router: Router,
        path: Path,
        moving_s: float,
        gap_m: float,
        speeds: Speeds | None,
        rival: Option | None = None,
    ) -> Option:
        """`gap_m` is walked, between the points and the streets."""
        edges, lengths_m = path.edges, path.lengths_m
        route_m, driving = float(lengths_m.sum()), mode == "car"
        duration_s = round(moving_s + self._walk_s(gap_m) + self._settings.parking_s * driving)
        free_s = (lengths_m / router.graph.speed_ms[edges]).sum() + router.graph.junction_s[edges[:-1]].sum()
        leg = Leg(
            mode,
            query.local(query.depart),
            query.local(query.depart + duration_s),
            round(route_m + gap_m),
            query.origin,
            query.destination,
            polyline.encode(path.line(query.start.point, query.end.point)),
            path.streets(),
        )
        live = speeds is not None and _is_forecast(speeds, path, query.depart, duration_s)
        slowed = live or (speeds is not None and bool((speeds.usual_row[edges] >= 0).any()))
        return Option(
            mode=mode,
            summary=_summary(leg, rival),
            depart=leg.depart,
            arrive=leg.arrive,
            duration_s=duration_s,
            in_vehicle_s=0 if mode == "walk" else round(moving_s),
            walk_s=duration_s if mode == "walk" else round(self._walk_s(gap_m)),
            walk_m=leg.distance_m if mode == "walk" else round(gap_m),
            distance_m=leg.distance_m,
            cost=self._prices.drive(route_m) if driving else 0.0,
            congestion_cost=self._prices.congestion(route_m, float(moving_s - free_s) * slowed)
            if driving
            else 0.0,
            live=live,
            legs=[leg],
        )


def _is_forecast(speeds: Speeds, path: Path, depart: int, duration_s: int) -> bool:
    sensors = speeds.sensor[path.edges]
    sensors = sensors[sensors >= 0]
    begins = speeds.begins[sensors]
    ends = begins + speeds.step_s[sensors] * np.isfinite(speeds.forecast[sensors]).sum(axis=1)
    return bool(((begins < depart + duration_s) & (depart < ends)).any())


def _summary(leg: Leg, rival: Option | None) -> str:
    """Names the street that it uses most, beyond what its rival does."""
    used: Counter[str] = Counter()
    for sign, one in [(1, leg), *((-1, other) for other in (rival.legs if rival else ()))]:
        for street in one.streets:
            used[street.name] += sign * street.distance_m
    name = next((name for name, metres in used.most_common() if name and metres > 0), "")
    return ("quieter, " if rival and leg.mode == "bike" else "") + (
        f"via {name}" if name else "on unnamed ways"
    )
