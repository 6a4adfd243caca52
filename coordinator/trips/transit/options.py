"""Turns journeys into options, with their walks, fares and lines."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from coordinator.trips import polyline
from coordinator.trips.gtfs.fares import Ride, cheapest
from coordinator.trips.gtfs.feed import FORBIDDEN, Feed
from coordinator.trips.live.realtime import Updates
from coordinator.trips.prices import Prices
from coordinator.trips.query import Query, position
from coordinator.trips.records import Leg, Line, Option, Waypoint
from coordinator.trips.settings import TripSettings
from coordinator.trips.streets.router import Anchor, Path
from coordinator.trips.transit.choices import Chooser
from coordinator.trips.transit.footpaths import Footpaths
from coordinator.trips.transit.scan import NEVER, Hop, Journey, Transfers
from coordinator.trips.transit.shapes import ride_line
from coordinator.trips.transit.timetable import DEPART, STOP, Schedule
from fleet_core.arrays import Doubles, Indices
from fleet_core.roads.geometry import distances_along, great_circle_m, offsets
from fleet_core.roads.paths import Tree, search, shortest_path

DAYS_KEPT = 3


class Transit:
    def __init__(
        self, feeds: Sequence[Feed], footpaths: Footpaths, settings: TripSettings, prices: Prices
    ) -> None:
        self._schedule, self._paths, self._prices = Schedule.of(feeds), footpaths, prices
        self._settings, self._walk_ms = settings.transit, settings.streets.walk_kmh / 3.6
        self._stops = [
            Waypoint(name, *point)
            for feed in feeds
            for name, point in zip(feed.stops.names, feed.stops.points.tolist(), strict=True)
        ]
        self._transfers = self._all_transfers()
        self._timetable = lru_cache(DAYS_KEPT)(
            lambda day, updates: self._schedule.timetable(
                day, [one for some in updates for one in some.changes]
            )
        )

    def options(self, query: Query, updates: tuple[Updates, ...]) -> list[Option]:
        trees = self._tree(query.start, False), self._tree(query.end, True)
        access_s, egress_s = (self._walks_s(tree) for tree in trees)
        table = self._timetable(query.local(query.depart).date(), updates)
        chooser = Chooser(
            table, self._transfers, access_s, egress_s, query.depart, self._settings.transfers + 1
        )
        journeys = chooser.journeys(query.depart + 60 * self._settings.horizon_min, self._settings.options)
        options = [self._option(query, chooser, trees, journey) for journey in journeys]
        return sorted(options, key=lambda option: option.depart.timestamp())

    def why_none(self, query: Query) -> str:
        for name, anchor, backward in (("origin", query.start, False), ("destination", query.end, True)):
            if self._walks_s(self._tree(anchor, backward)).min() == NEVER:
                return f"No stop is within a walk of {self._settings.walk_m:g} m of the {name}."
        return (
            f"No public transport gets there within {self._settings.horizon_min / 60:g} hours of that time."
        )

    def _seconds(self, metres: Doubles) -> Indices:
        return np.round(metres / self._walk_ms).astype(np.int64)

    def _all_transfers(self) -> Transfers:
        """Walks, staying put, and the feeds' own rules, which have the last word."""
        change_s = self._settings.change_s
        entries = {(stop, stop): (change_s, 0) for stop in range(len(self._stops))}
        for pair, walk_s in zip(
            self._paths.pairs.tolist(), self._seconds(self._paths.walk_m).tolist(), strict=True
        ):
            entries[tuple(pair)] = walk_s + change_s, walk_s
        for feed, base in zip(self._schedule.feeds, self._schedule.first_stop.tolist(), strict=False):
            straight_s = self._seconds(great_circle_m(*feed.stops.points[feed.transfers[:, :2].T]))
            for (start, end, least_s), direct_s in zip(
                feed.transfers.tolist(), straight_s.tolist(), strict=True
            ):
                walk_s = entries.pop((base + start, base + end), (0, direct_s))[1]
                if least_s != FORBIDDEN:
                    entries[base + start, base + end] = least_s, min(walk_s, least_s)
        start, end, least_s, walk_s = (
            np.array(sorted(k + v for k, v in entries.items())).reshape(-1, 4).T.copy()
        )
        return Transfers(offsets(np.bincount(start, minlength=len(self._stops))), end, least_s, walk_s)

    def _tree(self, anchor: Anchor, backward: bool) -> Tree:
        roads = self._paths.roads
        shares = anchor.fractions if backward else 1 - anchor.fractions
        sources = (roads.tail if backward else roads.head)[anchor.edges]
        spent = anchor.gap_m + shares * roads.length_m[anchor.edges]
        return search(roads, roads.length_m, sources, spent, limit=self._settings.walk_m, backward=backward)

    def _walks_s(self, tree: Tree) -> Indices:
        metres = tree.cost[self._paths.junction] + self._paths.gap_m
        near = metres <= self._settings.walk_m
        return np.where(near, self._seconds(np.where(near, metres, 0)), NEVER)

    def _end_path(self, tree: Tree, anchor: Anchor, stop: int) -> Path:
        """Between an end of the trip and a stop."""
        roads, junction = self._paths.roads, self._paths.junction[stop]
        edges, lengths = tree.path(junction), roads.length_m[anchor.edges]
        if tree.backward:
            source = roads.head[edges[-1]] if len(edges) else junction
            own = np.where(roads.tail[anchor.edges] == source, anchor.fractions * lengths, np.inf).argmin()
            return Path(roads, np.append(edges, anchor.edges[own]), end=anchor.fractions[own])
        source = roads.tail[edges[0]] if len(edges) else junction
        own = np.where(roads.head[anchor.edges] == source, (1 - anchor.fractions) * lengths, np.inf).argmin()
        return Path(roads, np.append(anchor.edges[own], edges), start=anchor.fractions[own])

    def _transfer_path(self, start: int, end: int) -> Path:
        """Empty if the feed joins stops that the streets do not."""
        roads, (a, b) = self._paths.roads, self._paths.junction[[start, end]]
        edges = (
            shortest_path(roads, roads.length_m, a, b, self._settings.transfer_m) if min(a, b) >= 0 else None
        )
        return Path(roads, np.empty(0, np.int64) if edges is None else edges)

    def _option(self, query: Query, chooser: Chooser, trees: tuple[Tree, Tree], journey: Journey) -> Option:
        def walk(path: Path, origin: Waypoint, destination: Waypoint, depart: int, seconds: int) -> Leg:
            line = path.line(position(origin), position(destination))
            times, metres = (
                (query.local(depart), query.local(depart + seconds)),
                round(distances_along(line)[-1]),
            )
            return Leg("walk", *times, metres, origin, destination, polyline.encode(line), path.streets())

        hops, stops = journey.hops, self._stops
        first, last = chooser.stops(hops[0])[0], chooser.stops(hops[-1])[1]
        walk_s = int(chooser.access_s[first])
        depart = chooser.departs(hops[0]) - walk_s
        legs = [
            walk(self._end_path(trees[0], query.start, first), query.origin, stops[first], depart, walk_s)
        ]
        rides = []
        for hop, following in zip(hops, [*hops[1:], None], strict=True):
            leg, ride = self._ride(query, chooser, hop)
            legs.append(leg)
            rides.append(ride)
            if following and (here := chooser.stops(hop)[1]) != (there := chooser.stops(following)[0]):
                seconds = int(self._transfers.walk_s[chooser.transfer(hop, following)])
                path = self._transfer_path(here, there)
                legs.append(walk(path, stops[here], stops[there], chooser.arrives(hop), seconds))
                walk_s += seconds
        path, seconds = self._end_path(trees[1], query.end, last), int(chooser.egress_s[last])
        legs.append(walk(path, stops[last], query.destination, chooser.arrives(hops[-1]), seconds))
        walk_s += seconds
        in_vehicle_s = sum(chooser.arrives(hop) - chooser.departs(hop) for hop in hops)
        return Option(
            mode="transit",
            summary=" > ".join(leg.route.name for leg in legs if leg.route),
            depart=query.local(depart),
            arrive=query.local(journey.arrive),
            duration_s=journey.arrive - depart,
            start_wait_s=depart - query.depart,
            wait_s=journey.arrive - depart - in_vehicle_s - walk_s,
            headway_s=chooser.headway_s(hops[0]),
            in_vehicle_s=in_vehicle_s,
            walk_s=walk_s,
            walk_m=sum(leg.distance_m for leg in legs if not leg.route),
            distance_m=sum(leg.distance_m for leg in legs),
            transfers=len(hops) - 1,
            cost=round(cheapest(rides, self._prices.fares, self._prices.fare), 2),
            live=any(leg.delay_s is not None for leg in legs),
            legs=[leg for leg in legs if leg.route or leg.distance_m],
        )

    def _ride(self, query: Query, chooser: Chooser, hop: Hop) -> tuple[Leg, Ride]:
        table, schedule = chooser.table, self._schedule
        number, trip, first = (int(one[hop.run]) for one in (table.feed, table.trip, table.first))
        feed = schedule.feeds[number]
        route = feed.routes[feed.trips.route[trip]]
        called = table.calls[hop.board : hop.alight + 1, STOP]
        origin, *between, destination = (self._stops[stop] for stop in called)
        line = ride_line(feed, trip, hop.board - first, hop.alight - first)
        start, terminus = (
            self._stops[table.calls[call, STOP]].name for call in (first, table.beyond[hop.run] - 1)
        )
        circular = terminus in (start, origin.name)  # its last stop says nothing of where it goes
        headsign = feed.trips.headsigns[trip] or (route.long_name if circular else terminus)
        planned = feed.calls.depart[feed.calls.first[trip] + hop.board - first]
        leg = Leg(
            route.mode,
            query.local(chooser.departs(hop)),
            query.local(chooser.arrives(hop)),
            round(distances_along(line)[-1]),
            origin,
            destination,
            polyline.encode(line),
            route=Line(route.name, route.long_name, route.color, route.agency, headsign),
            stops=between,
            delay_s=int(table.calls[hop.board, DEPART] - planned) if first >= len(schedule.calls) else None,
        )
        zones = [feed.stops.zones[stop] for stop in called - schedule.first_stop[number]]
        return leg, Ride(number, route.agency_id, route.id, zones, chooser.departs(hop))
