"""fare_attributes.txt and fare_rules.txt, and the cheapest tickets for a sequence of rides."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coordinator.trips.gtfs.archive import Archive


class Ride(NamedTuple):
    feed: int
    agency: str
    route: str
    zones: Sequence[str]  # of each stop from boarding to alighting
    depart: int


@dataclass(frozen=True)
class Fare:
    price: float
    currency: str
    agency: str
    transfers: float
    duration_s: float  # within which the last vehicle must be boarded
    rules: frozenset[tuple[str, str, str]]  # route, origin, destination; "" is any
    contains: frozenset[str]

    def covers(self, rides: Sequence[Ride]) -> bool:
        if len(rides) - 1 > self.transfers or rides[-1].depart - rides[0].depart > self.duration_s:
            return False
        if self.contains and self.contains != {zone for ride in rides for zone in ride.zones if zone}:
            return False
        ends = [(start, end) for start in ("", rides[0].zones[0]) for end in ("", rides[-1].zones[-1])]
        return all(
            self.agency in ("", ride.agency)
            and any((route, *pair) in self.rules for route in ("", ride.route) for pair in ends)
            for ride in rides
        )


def read_fares(archive: Archive, several_agencies: bool) -> tuple[Fare, ...]:
    table, ids = archive.optional("fare_attributes.txt", "fare_id", "price", "currency_type").keyed("fare_id")
    lines = archive.optional("fare_rules.txt", "fare_id")
    rules = defaultdict(set)
    contains: dict[str, set[str]] = defaultdict(set)
    columns = map(lines.text, ("fare_id", "route_id", "origin_id", "destination_id", "contains_id"))
    for fare, route, origin, destination, zone in zip(*columns, strict=True):
        rules[fare].add((route, origin, destination))
        contains[fare] |= {zone} - {""}
    prices, currencies, agencies = (
        table.numbers("price", 0, 1e9),
        table.text("currency_type"),
        table.text("agency_id"),
    )
    transfers, durations = (
        table.numbers(name, 0, math.inf, math.inf) for name in ("transfers", "transfer_duration")
    )
    return tuple(
        Fare(
            price=float(prices[row]),
            currency=currencies[row].upper(),
            agency=agencies[row] if several_agencies else "",
            transfers=float(transfers[row]),
            duration_s=float(durations[row]) or math.inf,
            rules=frozenset(rules.get(fare, {("", "", "")})),
            contains=frozenset(contains[fare]),
        )
        for fare, row in ids.items()
    )


def cheapest(rides: Sequence[Ride], fares: Sequence[Sequence[Fare]], otherwise: float) -> float:
    """`fares` are by feed. A ticket covers rides in a row; a ride that none covers costs `otherwise`."""
    best = [0.0]
    for end in range(1, len(rides) + 1):
        totals = []
        for start in range(end):
            group = rides[start:end]
            offered = fares[group[0].feed] if len({ride.feed for ride in group}) == 1 else ()
            prices = (fare.price for fare in offered if fare.covers(group))
            totals.append(best[start] + min(prices, default=otherwise if len(group) == 1 else math.inf))
        best.append(min(totals))
    return best[-1]
