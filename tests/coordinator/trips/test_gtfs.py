import re
import zipfile

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinator.trips.gtfs.feed import read_feed
from coordinator.trips.settings import CostSettings, TripSettings
from edge_agent.tasks.choice.layout import Layout
from edge_agent.tasks.choice.presets import described
from edge_agent.tasks.choice.questions import as_choices
from edge_agent.tasks.choice.settings import ChoiceData
from fleet_core.errors import InputError
from tests.coordinator.trips.asking import TUESDAY, ask, decode, first_ride, times, with_buses
from tests.town import at, write_town
from tests.town_transit import CALENDAR, bus_tables, write_feed

CALLS = "trip_id,arrival_time,departure_time,stop_id,stop_sequence,shape_dist_traveled\n"


def one_trip(*calls):
    rows = [f"only,{time},{time},{stop},{i},{far}\n" for i, (time, stop, far) in enumerate(calls)]
    trips = "route_id,service_id,trip_id,shape_id\n1,daily,only,s"
    return {"trips.txt": trips, "stop_times.txt": CALLS + "".join(rows), "frequencies.txt": None}


def edit(name, old, new):
    assert old in bus_tables()[name]
    return {name: bus_tables()[name].replace(old, new, 1)}


@pytest.mark.parametrize(("distances", "passes"), [(("", "", ""), "08:02:00"), ((0, 6, 8), "08:06:00")])
def test_blank_times_follow_the_distance(tmp_path, distances, passes):
    calls = zip(("8:00:00", "", "8:08:00"), (40, 42, 48), distances, strict=True)
    assert times(first_ride(with_buses(tmp_path, one_trip(*calls)), (4, 2))) == (passes, "08:08:00")


@pytest.mark.parametrize("hour", ["24", "00"])
def test_yesterdays_trip_runs_past_midnight_even_after_the_last_day(tmp_path, hour):
    trip = one_trip(("23:50:00", 40, ""), (f"{hour}:10:00", 42, ""), (f"{hour}:15:00", 48, ""))
    monday = {"calendar.txt": CALENDAR + "daily,1,0,0,0,0,0,0,20260501,20260511"}
    ride = first_ride(with_buses(tmp_path, trip | monday), (4, 2), depart=TUESDAY + "00:05")
    assert ride.arrive.isoformat() == TUESDAY + "00:15:00+02:00"


@pytest.mark.parametrize(
    ("written", "asked", "leaves"),
    [
        ("08", "2026-03-29T07:00", "2026-03-29T08:00:00+02:00"),
        ("08", "2026-10-25T07:00", "2026-10-25T08:00:00+01:00"),
        ("01", "2026-03-28T23:30", "2026-03-29T00:00:00+01:00"),  # counted from noon less twelve hours
        ("27", "2026-10-25T01:00", "2026-10-25T02:00:00+01:00"),
        ("08", "2026-05-12T05:30Z", "2026-05-12T08:00:00+02:00"),
    ],
)
def test_times_hold_when_the_clocks_change(tmp_path, written, asked, leaves):
    settings = with_buses(tmp_path, one_trip((f"{written}:00:00", 40, ""), (f"{written}:09:00", 48, "")))
    assert first_ride(settings, depart=asked).depart.isoformat() == leaves


def test_a_feed_keeps_its_own_time_zone(tmp_path):
    changes = one_trip(("08:00:00", 40, ""), ("08:09:00", 48, "")) | edit("agency.txt", "Berlin", "London")
    assert times(first_ride(with_buses(tmp_path, changes, timezone="Europe/Berlin")))[0] == "09:00:00"


def test_exceptions_remove_and_add_days_and_may_stand_alone(tmp_path):
    dates = "service_id,date,exception_type\ndaily,20260512,2\ndaily,20260511,1\ndaily,20260513,1"
    for weekly in ({}, {"calendar.txt": None}):
        settings = with_buses(tmp_path, {"calendar_dates.txt": dates} | weekly)
        assert [bool(first_ride(settings, depart=f"2026-05-{day}T08:00")) for day in (11, 12, 13)] == [
            1,
            0,
            1,
        ]


def test_frequencies_stop_short_of_their_end_time(tmp_path):
    assert times(first_ride(with_buses(tmp_path), depart=TUESDAY + "00:41"))[0] == "00:50:00"
    assert first_ride(with_buses(tmp_path), depart=TUESDAY + "00:57") is None


@pytest.mark.parametrize(("rule", "arrives"), [("2,120", "08:08:00"), ("3,", "08:18:00")])
def test_the_feeds_transfer_rules_replace_the_walk(tmp_path, rule, arrives):
    rules = {"transfers.txt": f"from_stop_id,to_stop_id,transfer_type,min_transfer_time\n46,47,{rule}"}
    ride = first_ride(with_buses(tmp_path, rules), (4, 0), (8, 7))
    assert times(ride)[1] == arrives
    assert (ride.legs[0].destination.name == "Stop 4-6") == (rule != "3,")


@pytest.mark.parametrize(
    ("fares", "rules", "cost"),
    [
        ("a,2,EUR,0,", "", 4),
        ("a,2,EUR,,600", "", 4),
        ("a,2,EUR,,1200", "", 2),
        ("a,2,EUR,0,\nb,5,EUR,0,", "a,1,,,\nb,2,,,", 7),
        ("a,2,EUR,0,", "a,1,,,", 2.9),
        ("a,2,EUR,,\nb,3,EUR,,", "a,,W,W,\nb,,W,N,", 3),
        ("a,0.5,EUR,,\nb,3,EUR,,", "a,,,,W\na,,,,N\nb,,,,", 0.5),
    ],
)
def test_fares_follow_transfers_routes_and_zones(tmp_path, fares, rules, cost):
    head, *rows = bus_tables()["stops.txt"].splitlines()
    changes = {
        "stops.txt": "\n".join([head + ",zone_id", *(row + (",N" if row > "5" else ",W") for row in rows)]),
        "fare_attributes.txt": "fare_id,price,currency_type,transfers,transfer_duration\n" + fares,
        "fare_rules.txt": "fare_id,route_id,origin_id,destination_id,contains_id\n" + rules,
    }
    assert (
        first_ride(with_buses(tmp_path, changes, costs=CostSettings(fare=0.9)), (4, 0), (8, 7)).cost == cost
    )


def test_a_ranking_sees_the_same_costs_in_any_currency(tmp_path):
    def as_the_model_sees(fare):
        plan = ask(with_buses(tmp_path, edit("fare_attributes.txt", "2.00,EUR", fare)), (4, 0), (4, 8))
        layout = Layout.stated(described(ChoiceData(preset="trips")))
        return layout.batch(as_choices(layout, [(msgspec.to_builtins(plan.options), 0)]))["attributes"][0]

    euros = as_the_model_sees("2.00,EUR")
    assert euros[:, 1].max() == 0.5 and euros[:, 5].any()  # one fare, of the two that make the scale
    assert as_the_model_sees("3500,IDR") == pytest.approx(euros, abs=0.005)


def test_a_ride_follows_its_shape(tmp_path):
    corners = [(4, 0), (5, 0), (5, 4), (4, 4), (4, 8)]
    rows = [f"s,{at(*one)[0]},{at(*one)[1]},{i}" for i, one in enumerate(corners)][::-1]
    changes = one_trip(("08:00:00", 40, ""), ("08:03:00", 44, ""), ("08:09:00", 48, ""))
    changes["shapes.txt"] = "\n".join(["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", *rows])
    (leg,) = first_ride(with_buses(tmp_path, changes), end=(4, 4)).legs
    assert leg.distance_m == pytest.approx(1500, abs=2)
    assert pytest.approx(at(5, 4), abs=1e-5) in decode(leg.line)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda name, text: (name, "\ufeff" + text.replace("\n", "\r\n")),
        lambda name, text: (name, re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";"))),
        lambda name, text: (name, "\n" + text + "old,Closed stop,,\n" * (name == "stops.txt")),
        lambda name, text: (name, "sep=;\n" + text.replace(",", ";")),
        lambda name, text: (name, text.replace(",", "\t").encode("utf-16")),
        lambda name, text: ("google_transit/" + name, text + "\n\n,,,\n"),
        lambda name, text: ("gtfs\\" + name.upper(), text.replace(",", " , ").replace("\n", " \n")),
        lambda name, text: (
            name,
            "\n".join('"' + row.replace(",", '", "') + '"' for row in text.splitlines()),
        ),
        lambda name, text: (name, text.replace("\n", ",,\n").replace(",,\n", "\n", 1)),
        lambda name, text: (name, "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1])),
        lambda name, text: (
            name,
            text.replace("46,", "042,").replace("44,", "NA,") if "stop" in name else text,
        ),
    ],
)
def test_a_feed_as_agencies_publish_it_gives_the_same_plan(tmp_path, rewrite):
    clean = ask(settings := with_buses(tmp_path), (4, 0), (8, 7))
    tables = dict(rewrite(*one) for one in bus_tables().items()) | {"__MACOSX/._stop_times.txt": "\0"}
    write_feed(tmp_path / "bus.zip", tables)
    assert ask(settings, (4, 0), (8, 7)) == clean


def test_an_unpacked_feed_is_read_too(tmp_path):
    with zipfile.ZipFile(write_feed(tmp_path / "bus.zip", bus_tables())) as packed:
        packed.extractall(tmp_path / "bus" / "inner")
    assert first_ride(TripSettings(osm=str(write_town(tmp_path)), gtfs=(str(tmp_path / "bus"),))).cost == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stops.txt": None}, "bus.zip: stops.txt is missing"),
        ({"stop_times.txt": None}, "has no stop_times.txt"),
        ({"calendar.txt": None}, "no day has service"),
        ({"more/stop_times.txt": "x"}, "holds other feeds"),
        ({"stops.txt": bus_tables()["stops.txt"].replace(",", "|")}, "stops.txt, line 1: no column stop_id"),
        ({"stops.txt": bus_tables()["stops.txt"].replace("Stop", "Stöp").encode("cp1252")}, "not UTF-8"),
        ({"stops.txt": bus_tables()["stops.txt"].replace(",48.", ",8.")}, "none of its stops is on the map"),
        ({"shapes.txt": " " * (40 << 20)}, "unpacks to over 200 times"),
        (edit("stops.txt", "Stop 2-7", '"Stop'), "stops.txt: not a table"),
        (edit("stops.txt", "Stop 2-7", "Stop, north"), "stops.txt, line 3: stop_lat is 'north'"),
        (edit("stops.txt", "4-2,48.0089932,11.0067201", "4-2,0,0"), "stops.txt, line 5: .* has no position"),
        (edit("stops.txt", "4-2,48.0089932,", "4-2,,"), "stops.txt, line 5: .* has no position"),
        (edit("stops.txt", "27,", "07,"), "line 3: stop_id is '07'. So is line 2's"),
        (edit("stop_times.txt", ",42,", ",99,"), "line 3: stop_id is '99'. Give one that stops.txt lists"),
        (edit("stop_times.txt", "00:04:00", "4 pm"), "line 6: arrival_time is '4 pm'. Write it as HH:MM:SS"),
        (
            edit("stop_times.txt", "00:04:00,00:04:00", ","),
            "line 6: a trip's first and last stop need a time",
        ),
        (edit("stop_times.txt", ",,,42", ",01:00:00,,42"), "line 6: the time is before the trip's previous"),
        (edit("calendar.txt", "20351231", "31.12.2035"), "line 2: end_date is '31.12.2035'"),
        (edit("agency.txt", "Europe/Berlin", "Europe"), "agency_timezone is 'Europe'"),
        (edit("frequencies.txt", ",600,", ",0,"), "headway_secs is '0'"),
        (edit("trips.txt", "daily", "never"), "trips.txt, line 2: no calendar lists its service_id"),
    ],
)
def test_a_broken_feed_is_refused_with_the_place_and_the_fix(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        first_ride(with_buses(tmp_path, changes))


def test_a_few_unusable_trips_are_named_and_the_rest_served(tmp_path, caplog):
    tables = bus_tables()
    changes = {name: tables[name] for name in ("trips.txt", "stop_times.txt")}
    for i in range(30):
        changes["trips.txt"] += f"1,daily,x{i}\n"
        changes["stop_times.txt"] += f"x{i},08:01:00,,40,1\nx{i},08:0{9 if i else 0}:00,,48,2\n"
    assert times(first_ride(with_buses(tmp_path, changes), depart=TUESDAY + "08:01"))[1] == "08:09:00"
    assert "line 23: the time is before the trip's previous one. 1 of 34 trips" in caplog.text


@given(
    st.sampled_from(sorted(bus_tables())),
    st.integers(0, 10_000),
    st.integers(0, 40),
    st.text(',"\n\0-.9:é ', max_size=6),
)
def test_damage_to_a_table_never_causes_a_crash(tmp_path_factory, name, place, lost, added):
    text = bus_tables()[name]
    place %= len(text)
    path = tmp_path_factory.getbasetemp() / "damaged.zip"
    try:
        feed = read_feed(write_feed(path, bus_tables() | {name: text[:place] + added + text[place + lost :]}))
    except InputError as error:
        assert "damaged.zip" in str(error)
    else:
        assert (feed.calls.arrive <= feed.calls.depart).all()


def test_a_download_that_broke_off_is_refused(tmp_path):
    path = write_feed(tmp_path / "bus.zip", bus_tables())
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match="not a readable zip file"):
        read_feed(path)
