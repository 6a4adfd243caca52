"""Expected times and prices are worked out by hand from tests/town.py and tests/town_transit.py."""

from itertools import islice, pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from coordinator.trips import polyline
from coordinator.trips.planner import open_planner
from coordinator.trips.records import PlanRequest, Point
from coordinator.trips.settings import CostSettings, StreetSettings, TransitSettings, TripSettings
from coordinator.trips.transit.shapes import place_stops
from fleet_core.errors import InputError
from fleet_core.roads.geometry import distances_along, great_circle_m
from fleet_core.roads.paths import costs_between
from hwtests.studies.slow_transit import SlowSearch
from hwtests.studies.trips import both_arrivals, random_trips, settings_of
from tests.coordinator.trips.asking import TUESDAY, ask, decode, first_ride, request, times, with_buses
from tests.town import at, node_id, write_town
from tests.town_transit import clock, feed_tables


def test_polylines_are_encoded_as_in_the_formats_own_example():
    line = np.array([[38.5, -120.2], [40.7, -120.95], [43.252, -126.453]])
    assert polyline.encode(line) == "_p~iF~ps|U_ulLnnqC_mqNvxq`@"


def test_each_mode_takes_its_own_time_along_the_avenue(town):
    plan = ask(
        replace(town, costs=CostSettings(car_per_km=0.5, parking=1, congestion_per_km=0.1)), (4, 0), (4, 8)
    )
    first = {option.mode: option for option in plan.options[::-1]}
    seconds = {"walk": 1500, "bike": 480, "car": 120 + 7 * 4 + 120, "transit": 240}
    assert {mode: one.duration_s for mode, one in first.items()} == pytest.approx(seconds, abs=1)
    assert [(first[mode].cost, first[mode].congestion_cost) for mode in seconds] == [
        (0, 0),
        (0, 0),
        (2, 0.2),
        (2, 0),
    ]
    assert first["car"].summary == "via Avenida São João" and first["transit"].headway_s == 600
    assert (plan.currency, plan.notes) == ("EUR", [])


def test_transit_options_differ_and_are_priced_by_their_own_feeds(town):
    options = {one.summary: one for one in ask(town, (4, 0), (8, 7), modes=("transit",)).options}
    tram, bus = options["1 > T"], options["1 > 2"]
    assert (times(tram), tram.wait_s, tram.cost) == (("08:00:00", "08:14:07"), 360, 4)
    assert (times(bus), bus.transfers, bus.walk_m, bus.cost) == (("08:00:00", "08:18:00"), 1, 250, 2)
    assert [leg.mode for leg in bus.legs] == ["bus", "walk", "bus"]


def test_the_first_ride_is_the_last_that_makes_the_connection(tmp_path):
    lines = {"1": ([(4, 0), (4, 8)], 18_000, 300, 120), "2": ([(4, 8), (8, 8)], 18_000, 3600, 120)}
    ride = first_ride(
        with_buses(tmp_path, feed_tables("A", 3, lines), transit=TransitSettings(walk_m=300)),
        (4, 0),
        (8, 8),
        TUESDAY + "08:01",
    )
    assert times(ride) == ("08:55:00", "09:02:00") and ride.start_wait_s == 54 * 60


def check_hangs_together(asked, option):
    ends = [(point.lat, point.lon) for point in (asked.origin, asked.destination)]
    lines = [decode(leg.line) for leg in option.legs]
    joints = np.reshape(
        [ends[0], *(point for line in lines for point in (line[0], line[-1])), ends[1]], (-1, 2, 2)
    )
    assert great_circle_m(joints[:, 0], joints[:, 1]).max() < 3
    assert all(a.arrive <= b.depart for a, b in pairwise(option.legs))
    assert (option.arrive - option.depart).total_seconds() == option.duration_s
    assert sum(distances_along(np.array(line))[-1] for line in lines) == pytest.approx(
        option.distance_m, 0.02, 5
    )
    assert option.walk_m == pytest.approx(option.walk_s / 0.75, abs=8)
    assert option.wait_s >= 60 * option.transfers and option.start_wait_s >= 0


def check_against_the_slow_search(settings, trips):
    served = 0
    with open_planner(settings) as planner:
        slow = SlowSearch(settings, planner.city.footpaths)
        for asked in islice(random_trips(planner, seed=1), trips):
            ours, theirs = both_arrivals(planner, slow, asked)
            assert ours == theirs
            served += ours is not None
            for option in planner.plan(asked).options:
                check_hangs_together(asked, option)
    assert served > trips / 3


@pytest.mark.parametrize("transfers", [1, 3])
def test_arrivals_equal_the_slow_searchs_when_vehicles_overtake(tmp_path, transfers):
    rng = np.random.default_rng(transfers)
    lines = {
        f"L{i}": ([divmod(int(n), 9) for n in rng.choice(81, 6, replace=False)], 0, 1, 1) for i in range(12)
    }
    trips, calls = (
        ["route_id,service_id,trip_id"],
        ["trip_id,arrival_time,departure_time,stop_id,stop_sequence,pickup_type"],
    )
    for name, (stops, *_) in lines.items():
        for trip in range(15):
            trips.append(f"{name},daily,{name}-{trip}")
            moments = rng.integers(82_800, 90_000) + np.cumsum(rng.integers(0, 300, 12)).reshape(6, 2)
            for i, ((row, column), (a, b)) in enumerate(zip(stops, moments, strict=True)):
                calls.append(
                    f"{name}-{trip},{clock(a)},{clock(b)},{row}{column},{i},{int(rng.random() < 0.1)}"
                )
    changes = {"trips.txt": "\n".join(trips), "stop_times.txt": "\n".join(calls), "frequencies.txt": None}
    limits = TransitSettings(transfers=transfers, walk_m=500)
    check_against_the_slow_search(
        with_buses(tmp_path, feed_tables("A", 3, lines) | changes, transit=limits), 60
    )


def test_arrivals_equal_the_slow_searchs_with_frequencies_and_two_feeds(town):
    check_against_the_slow_search(town, 25)


@pytest.mark.slow
def test_arrivals_equal_the_slow_searchs_in_porto_alegre(real_data):
    check_against_the_slow_search(settings_of(real_data / "porto_alegre"), 40)


def test_the_quickest_drive_is_as_quick_as_dijkstras(town):
    rng = np.random.default_rng(0)
    with open_planner(replace(town, streets=StreetSettings(junction_s=0, parking_s=0))) as planner:
        car = planner.city.car
        for start, end in np.dstack([rng.integers(8, size=(30, 2)), rng.integers(8, size=(30, 2)) + 0.5]):
            if (start == end).all():
                continue
            snaps = [planner._streets.car.anchor(np.array(at(*one)), 1) for one in (start, end)]
            best_s = costs_between(
                car, car.free_time_s, *((one.edges, one.fractions) for one in snaps), np.inf
            )
            drive = planner.plan(request(start, end, modes=("car",))).options[0]
            assert drive.duration_s == pytest.approx(best_s.min(), abs=0.6)


@pytest.mark.parametrize(("kind", "onto"), [("no_left_turn", 204), ("only_straight_on", 104)])
def test_cars_obey_turn_restrictions_and_bicycles_are_not_held_by_them(tmp_path, kind, onto):
    members = [("way", 104, "from"), ("node", node_id(4, 4), "via"), ("way", onto, "to")]
    osm = write_town(tmp_path, [(members, {"type": "restriction", "restriction": kind})])
    plan = ask(TripSettings(osm=str(osm)), (4, 3.5), (4.5, 4))
    metres = {option.mode: option.distance_m for option in plan.options[::-1]}
    assert metres["bike"] == 250 and metres["car"] >= 749
    assert plan.notes == ["This planner has no timetables."]


def test_stops_on_a_line_that_doubles_back_keep_their_order():
    line = np.array([at(0, 0), at(0, 4), at(0.01, 4), at(0.01, 0)])
    stops = np.array([at(0.01, 1), at(0.01, 3), at(0, 2), at(0, 0)])  # each nearer to the wrong side
    along_m, _ = place_stops(line, distances_along(line), stops)
    np.testing.assert_allclose(along_m[[0, 2, 3]], [250, 1502.5, 2002.5], atol=1)


@pytest.mark.parametrize(
    ("trip", "message"),
    [
        (((40, 0), (4, 8)), "the origin is off the map: no street is within 500 m"),
        (((4, 0), (4, 0)), "the same place"),
        (
            ((4, 0), (4, 8), "2036-02-01T08:00"),
            "2036-02-01 is outside the timetables: Town Buses runs from 2024-01-01",
        ),
        (((4, 0), (4, 8), "2026-03-29T02:30"), "the clocks skip 02:30"),
        (((4, 0), (4, 8), "12/05/2026 08:00"), "Write it as 2026-05-14T08:30"),
        (((4, 0), (4, 8), "2026-05-12"), "not a date and time"),
        (((4, 0), (4, 8), "9999-12-31T23:59"), "not a date and time"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(town, trip, message):
    with pytest.raises(InputError, match=message):
        ask(town, *trip)


def test_swapped_coordinates_are_recognized(town):
    with (
        open_planner(town) as planner,
        pytest.raises(InputError, match=r"destination .* Give the latitude first"),
    ):
        planner.plan(PlanRequest(Point(*at(0, 0)), Point(*at(4, 4)[::-1])))


def test_streets_need_no_timetable_and_a_missing_ride_is_explained(town):
    assert ask(town, (4, 0), (4, 8), "2036-02-01T08:00", ("walk",)).options
    plan = ask(replace(town, transit=TransitSettings(horizon_min=60)), (4, 0), (4, 8), TUESDAY + "02:00")
    assert "No public transport gets there" in plan.notes[0]
    plan = ask(replace(town, transit=TransitSettings(walk_m=100)), (4, 0), (7, 1))
    assert plan.notes == ["No stop is within a walk of 100 m of the destination."]


def test_the_cache_follows_the_files_and_survives_damage(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WAYSIDE_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO")
    settings = with_buses(tmp_path)
    assert first_ride(settings) == first_ride(settings) and caplog.text.count("preparing") == 1
    (stored,) = (tmp_path / "cache" / "cities").iterdir()
    stored.write_bytes(stored.read_bytes()[:-40] + bytes(40))
    assert first_ride(settings).cost == 2 and caplog.text.count("preparing") == 2
    dearer = with_buses(tmp_path, {"fare_attributes.txt": "fare_id,price,currency_type\nx,3,EUR"})
    assert first_ride(dearer).cost == 3


def test_lines_between_the_same_stops_make_one_option(tmp_path):
    lines = {name: ([(4, 0), (4, 8)], 18_000 + 60 * i, 600, 300) for i, name in enumerate("ABC")}
    plan = ask(with_buses(tmp_path, feed_tables("A", 3, lines)), (4, 0), (4, 8), modes=("transit",))
    assert [option.summary for option in plan.options] == ["A"]


def test_the_operators_own_places_are_found(town, tmp_path):
    (tmp_path / "places.csv").write_text("name,lat,lon\nÉcole Nord,48.01,11.01\n", encoding="utf-8")
    with open_planner(replace(town, places=str(tmp_path / "places.csv"))) as planner:
        assert [(one.name, one.lat) for one in planner.places.search("ecole", 5)] == [("École Nord", 48.01)]
