"""Short ways to ask the planner about the test town."""

from coordinator.trips.planner import open_planner
from coordinator.trips.records import TRAVEL_MODES, PlanRequest, Point
from coordinator.trips.settings import TripSettings
from tests.town import at, write_town
from tests.town_transit import bus_tables, write_feed

TUESDAY = "2026-05-12T"


def request(start, end, depart=TUESDAY + "08:00", modes=TRAVEL_MODES):
    return PlanRequest(Point(*at(*start)), Point(*at(*end)), depart, modes)


def ask(settings, *trip, **more):
    with open_planner(settings) as planner:
        return planner.plan(request(*trip, **more))


def first_ride(settings, start=(4, 0), end=(4, 8), depart=TUESDAY + "08:00"):
    """The transit option that arrives first."""
    options = ask(settings, start, end, depart, ("transit",)).options
    return min(options, key=lambda option: option.arrive.timestamp(), default=None)


def times(thing):
    return f"{thing.depart:%H:%M:%S}", f"{thing.arrive:%H:%M:%S}"


def with_buses(folder, changes=(), **more):
    """The town with its bus feed alone. `changes` replace tables, or remove those that they set to None."""
    tables = {name: text for name, text in (bus_tables() | dict(changes)).items() if text is not None}
    feed = write_feed(folder / "bus.zip", tables)
    return TripSettings(osm=str(write_town(folder)), gtfs=(str(feed),), **more)


def decode(line):
    """An encoded polyline, by the format's description."""
    numbers, value, shift = [], 0, 0
    for letter in line:
        value, shift = value | (ord(letter) - 63 & 31) << shift, shift + 5
        if ord(letter) - 63 < 32:
            numbers.append(
                (numbers[-2] if len(numbers) > 1 else 0) + (~(value >> 1) if value & 1 else value >> 1)
            )
            value = shift = 0
    return [(lat / 1e5, lon / 1e5) for lat, lon in zip(numbers[::2], numbers[1::2], strict=True)]
