"""The reader of check-ins, on small files in each layout and on the published sets."""

import gzip
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.intake.checkins import TEST, TRAIN, VALIDATION, CheckinData, districts_of, read_checkins
from fleet_core.errors import InputError

HEADER = "person,place,time,latitude,longitude,category"
ROWS = [
    "ann,home,2024-03-18 07:30:00,40.7101,-74.0101,Home",
    "ann,cafe,2024-03-18 08:15:00,40.7202,-74.0002,Café",
    "ann,home,2024-03-19 19:00:00,40.7101,-74.0101,Home",
    "bob,cafe,2024-03-20 09:00:00,40.7202,-74.0002,Café",
    "bob,park,2024-03-23 14:00:00,40.7803,-73.9703,Park",
]
FOURSQUARE = (
    "470\t49bbd6c0f964a520f4531fe3\t4bf58dd8d48988d127951735\tCafé\t40.7198\t-74.0025\t-240\t"
    "Tue Apr 03 18:00:09 +0000 2012\n"
    "470\t4a43c0aef964a520c6a61fe3\t4bf58dd8d48988d1df941735\tBridge\t40.6067\t-74.0441\t-300\t"
    "Sat Feb 16 02:35:36 +0000 2013\n"
)
GOWALLA = (
    "0\t2010-10-19T23:55:27Z\t30.2359\t-97.7951\t22847\n0\t2010-10-18T22:17:43Z\t30.2691\t-97.7493\t420315\n"
)


@pytest.fixture
def read(tmp_path):
    def read(files, **options):
        files = files if isinstance(files, dict) else {"visits.csv": "\n".join(files) + "\n"}
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        path = tmp_path if len(files) > 1 else tmp_path / next(iter(files))
        return read_checkins(CheckinData(paths=(str(path),), **options))

    return read


def plain(checkins):
    """Each person's places, with the weekday from 0 and the local hour."""
    ids = checkins.catalogue.ids
    return {
        person: [(ids[p], t // 86400 % 7, t // 3600 % 24) for p, t in zip(v.place, v.local_s, strict=True)]
        for person, v in checkins.people.items()
    }


CLEAN = {"ann": [("home", 0, 7), ("cafe", 0, 8), ("home", 1, 19)], "bob": [("cafe", 2, 9), ("park", 5, 14)]}


def said(checkins, words):
    return any(words in note for note in checkins.notes)


def test_a_clean_table_needs_no_settings_and_no_remarks(read):
    found = read([HEADER, *ROWS])
    assert (plain(found), found.notes) == (CLEAN, ())
    catalogue = found.catalogue
    assert [catalogue.categories[kind] for kind in catalogue.category] == ["Café", "Home", "Park"]
    assert np.linalg.norm(catalogue.points_km[0] - catalogue.points_km[1]) == pytest.approx(1.40, abs=0.01)
    assert districts_of(found)["ann"].startswith("south")


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.permutations(ROWS + ROWS[:2]))
def test_order_and_repeats_of_rows_change_nothing(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("rows") / "visits.csv"
    path.write_text("\n".join([HEADER, *rows]), encoding="utf-8")
    found = read_checkins(CheckinData(paths=(str(path),)))
    assert plain(found) == CLEAN
    assert said(found, "left out: 2")


def test_foursquare_text_is_latin_1_and_gives_the_local_clock(read):
    found = read({"nyc.txt": FOURSQUARE.encode("latin-1")})
    assert [visit[1:] for visit in plain(found)["470"]] == [(1, 14), (4, 21)]
    assert found.people["470"].time_s[0] == datetime(2012, 4, 3, 18, 0, 9, tzinfo=UTC).timestamp()
    assert found.catalogue.categories == ("Bridge", "Café")


def test_two_cities_that_share_user_numbers_are_not_merged(read):
    other = FOURSQUARE.replace("\t4a43", "\t5b54")
    files = {"dataset_TSMC2014_NYC.txt": FOURSQUARE, "dataset_TSMC2014_TKY.txt": other}
    assert len(read(files).people["470"]) == 2
    assert said(read(files), "data.collection")
    assert "5b54c0aef964a520c6a61fe3" in read(files, collection="tky").catalogue.ids


def test_gowalla_text_beside_its_friendships(read):
    files = {"loc-gowalla_totalCheckins.txt.gz": gzip.compress(GOWALLA.encode()), "edges.txt": "0\t1\n0\t2\n"}
    assert plain(read(files, timezone="America/Chicago")) == {"0": [("420315", 0, 17), ("22847", 1, 18)]}
    assert said(read(files), "estimated from the longitude")


def test_travel_across_time_zones_keeps_the_true_order(read):
    found = read(["user,venue,time", "a,sfo,2024-03-18T10:00-07:00", "a,nrt,2024-03-18T17:00+09:00"])
    assert plain(found) == {"a": [("nrt", 0, 17), ("sfo", 0, 10)]}


@pytest.mark.parametrize(
    "lines",
    [
        ["person,place,time,longitude,latitude,category", *ROWS],
        [HEADER, *ROWS[:4], "bob,park,2024-03-23 14:00:00,-73.9703,40.7803,Park"],
    ],
)
def test_swapped_coordinates_are_put_back_and_named(read, lines):
    found = read(lines)
    assert found.catalogue.latitude.tolist() == [40.7202, 40.7101, 40.7803]
    assert said(found, "swapped")


def test_a_place_outside_the_catalogue_and_a_lone_record_are_named(read):
    places = "id,lat,lon\nhome,40.71,-74.01\ncafe,40.72,-74.0\nzoo,40.85,-73.87\n"
    found = read({"visits.csv": "\n".join([HEADER, *ROWS]), "places.csv": places})
    assert (found.catalogue.ids, found.catalogue.given) == (("cafe", "home", "zoo"), True)
    assert said(found, "1 ('park')")
    assert said(found, "one record, too few to learn from or to test: 'bob'")


def test_a_device_file_without_a_person_is_one_persons(read):
    found = read({"mine.csv": "Venue;Check-in time\nhome;18.03.2024 07:30\ncafe;18.03.2024 08:15\n"})
    assert plain(found) == {"mine": CLEAN["ann"][:2]}


def test_counts_keep_their_published_split(read):
    parts = {"g_train.txt": "0\t1\t28\n1\t0\t2\n", "g_tune.txt": "0\t0\t1\n", "g_test.txt": "0\t2\t3\n"}
    found = read(parts | {"g_poi_coos.txt": "0\t30.23\t-97.79\n1\t30.26\t-97.74\n2\t30.25\t-97.76\n"})
    visits = found.people["0"]
    rows = sorted(zip(visits.part, visits.place, visits.count, strict=True))
    assert (found.clock, rows) == ("none", [(TRAIN, 1, 28), (VALIDATION, 0, 1), (TEST, 2, 3)])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, *ROWS, "bob,park,2024-13-45 09:00:00,40.78,-73.97,Park"], "line 7.*not a date"),
        ([HEADER, *ROWS, "bob,park,2024-03-24 09:00:00,north,-73.97,Park"], "line 7.*not a number"),
        (["person,place,time", "a,x,01/02/2024 08:00", "a,y,03/02/2024 08:00"], "data.date_order"),
        (["person,place,time,lat", "a,x,2024-03-18 08:00,40.7"], "no longitude"),
        (["person,time", "a,2024-03-18 08:00"], "data.place"),
        (["id,lat,lon", "7,40.7,-74.0"], "no check-ins"),
        (["tid,label,day,hour,poi", "1,6,Moonday,5,7", "1,6,Monday,5,7"], "line 2.*weekday"),
    ],
)
def test_bad_input_is_named(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(lines)


def test_pickled_arrays_are_refused(tmp_path):
    np.save(tmp_path / "NYC.npy", np.array([[1, 2, "x"]], object), allow_pickle=True)
    with pytest.raises(InputError, match="pickled"):
        read_checkins(CheckinData(paths=(str(tmp_path / "NYC.npy"),)))


@pytest.mark.parametrize(
    ("folder", "people", "clock"),
    [
        ("foursquare_nyc_stan", 1083, "relative"),
        ("checkins_marc", 193, "weekly"),
        ("poi_gowalla", 5628, "none"),
    ],
)
def test_published_sets_have_their_published_sizes(real_data, folder, people, clock):
    found = read_checkins(CheckinData(paths=(str(real_data / folder),)))
    assert (len(found.people), found.clock) == (people, clock)
    assert all((np.diff(visits.time_s) >= 0).all() for visits in found.people.values())
