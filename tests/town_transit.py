"""Timetables for the town of tests/town.py: two bus lines in one feed, and a tram in another.

Bus 1 runs along row 4, and bus 2 along column 7, both ways, every 10 minutes from 05:00 until 25:00. Bus 1 leaves on
the ten, and bus 2 four minutes later. They call every second block, a minute apart, and their middle times are blank.
A ticket costs 2.00 and allows one transfer. The tram runs diagonally from (0, 0) by (4, 4) to (8, 8), and back, at
five past and every 15 minutes, in 3 minutes a stop. Its feed has no fares.
"""

import zipfile
from pathlib import Path

from coordinator.trips.settings import TripSettings
from tests.town import at, write_town

CALENDAR = "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,start_date,end_date\n"


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def stops_table(places):
    rows = [f"{r}{c},Stop {r}-{c},{at(r, c)[0]},{at(r, c)[1]}\n" for r, c in sorted(places)]
    return "stop_id,stop_name,stop_lat,stop_lon\n" + "".join(rows)


def feed_tables(agency, kind, lines):
    """`lines` maps a name to its stops, first departure, headway and seconds between stops."""
    tables = {
        "agency.txt": f"agency_id,agency_name,agency_url,agency_timezone\nA,{agency},,Europe/Berlin\n",
        "calendar.txt": CALENDAR + "daily,1,1,1,1,1,1,1,20240101,20351231\n",
        "stops.txt": stops_table({stop for line in lines.values() for stop in line[0]}),
        "routes.txt": "route_id,route_short_name,route_long_name,route_type,route_color\n",
        "trips.txt": "route_id,service_id,trip_id\n",
        "stop_times.txt": "trip_id,arrival_time,departure_time,stop_id,stop_sequence\n",
        "frequencies.txt": "trip_id,start_time,end_time,headway_secs,exact_times\n",
    }
    for name, (stops, first_s, headway_s, step_s) in lines.items():
        tables["routes.txt"] += f"{name},{name},Line {name},{kind},{'0072B2' if kind else 'D55E00'}\n"
        for trip, calls in ((f"{name}-out", stops), (f"{name}-back", stops[::-1])):
            tables["trips.txt"] += f"{name},daily,{trip}\n"
            tables["frequencies.txt"] += f"{trip},{clock(first_s)},25:00:00,{headway_s},1\n"
            for i, (row, column) in enumerate(calls):
                time = clock(i * step_s) if i in (0, len(calls) - 1) else ""
                tables["stop_times.txt"] += f"{trip},{time},{time},{row}{column},{i + 1}\n"
    return tables


def bus_tables():
    along, up = [(4, c) for c in range(0, 9, 2)], [(r, 7) for r in range(0, 9, 2)]
    tables = feed_tables("Town Buses", 3, {"1": (along, 18_000, 600, 60), "2": (up, 18_240, 600, 60)})
    fares = "fare_id,price,currency_type,payment_method,transfers\nsingle,2.00,EUR,0,1\n"
    return tables | {"fare_attributes.txt": fares}


def write_feed(path, tables):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, text in tables.items():
            packed.writestr(name, text)
    return Path(path)


def town_settings(folder, **more):
    tram = feed_tables("Town Trams", 0, {"T": ([(0, 0), (4, 4), (8, 8)], 18_300, 900, 180)})
    feeds = write_feed(Path(folder) / "bus.zip", bus_tables()), write_feed(Path(folder) / "tram.zip", tram)
    return TripSettings(osm=str(write_town(folder)), gtfs=tuple(map(str, feeds)), **more)
