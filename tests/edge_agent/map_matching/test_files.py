import json

import numpy as np
import pytest

from edge_agent.tasks.map_matching.maps import read_streets
from edge_agent.tasks.map_matching.records import Reader
from edge_agent.tasks.map_matching.serving import find_trips
from edge_agent.tasks.map_matching.sparsetaxi import read_traces
from edge_agent.tasks.map_matching.towers import coverage_centres
from edge_agent.tasks.map_matching.trips import Trace
from fleet_core.errors import InputError
from tests.town import at
from wayside.cli.match import match
from wayside.matching import match_files

TOWERS = ["tower,lat,lon"] + ["T{},{},{}".format(column, *at(4.2, column)) for column in range(9)]


def drive(person, columns=range(9), hour=8):
    return [f"{person},2026-03-02 {hour:02}:{i // 2:02}:{i % 2 * 30:02},T{c}" for i, c in enumerate(columns)]


def operator(folder, rows, towers=TOWERS):
    folder.mkdir()
    (folder / "towers.csv").write_text("\n".join(towers))
    (folder / "traces.csv").write_text("\n".join(["subscriber,time,tower", *rows]))
    return folder


def by_person(routes):
    return {feature["properties"]["subscriber"]: feature for feature in routes["features"]}


def test_the_command_writes_geojson_with_longitude_first(town_file, tmp_path, capsys):
    match([operator(tmp_path / "A", drive("ana"))], town_file, tmp_path / "routes.geojson")
    (feature,) = json.loads((tmp_path / "routes.geojson").read_text())["features"]
    assert feature["properties"]["streets"] == ["Avenida São João"]
    lon, lat = np.transpose(feature["geometry"]["coordinates"])
    assert lat == pytest.approx(at(4, 0)[0], abs=1e-6) and (np.diff(lon) > 0).all() and len(lon) >= 7
    assert "Matched 1 of 1" in capsys.readouterr().out


def test_each_fault_is_named_and_costs_no_other_trace(town_file, tmp_path):
    towers = [*TOWERS, "Tfar,10.0,20.0", "Ttwice,{},{}".format(*at(0, 0)), "Ttwice,{},{}".format(*at(7, 7))]
    rows = drive("clean") + drive("shuffled")[::-1] + drive("doubled") * 2 + drive("lonely", [3])
    rows += (
        drive("unknown", [*range(9), 77, "twice"]) + drive("abroad", ["far"] * 3) + drive("still", [2] * 4)
    )
    routes = match_files([operator(tmp_path / "A", rows, towers)], town_file)
    found, notes = by_person(routes), "\n".join(routes["notes"])
    for person in ("shuffled", "doubled", "unknown"):
        assert found[person]["geometry"] == found["clean"]["geometry"] is not None
    assert found["doubled"]["properties"]["records"] == {"A": 9}
    assert "one record" in found["lonely"]["properties"]["problem"]
    assert "one place" in found["still"]["properties"]["problem"]
    assert "towers.csv, line 13: towers whose id is repeated" in notes
    assert "line 48 and 1 more: records of unknown towers are left out. Add 'T77', 'Ttwice'" in notes
    assert "line 50 and 2 more: records off the map" in notes and "sorted by time" in notes


def test_two_operators_meet_on_a_number_however_it_is_spelled(town_file, tmp_path):
    a = operator(tmp_path / "A", drive("+1 (201) 555-0100", range(0, 9, 2)))
    b = operator(tmp_path / "B", drive("0012015550100", range(0, 9, 2)))
    assert [f["properties"]["records"] for f in match_files([a, b], town_file)["features"]] == [
        {"A": 5, "B": 5}
    ]


def test_a_national_number_meets_its_international_form_in_that_region(town_file, tmp_path):
    a, b = operator(tmp_path / "A", drive("020 7946 0958")), operator(tmp_path / "B", drive("+442079460958"))
    found = by_person(match_files([a, b], town_file, overrides=["data.region=GB"]))
    assert {one: trip["properties"]["records"] for one, trip in found.items()} == {
        "442079460958": {"A": 9, "B": 9}
    }
    with pytest.raises(InputError, match="two letters"):
        match_files([a, b], town_file, overrides=["data.region=England"])


def test_a_note_about_a_route_names_its_line_and_not_its_person(streets, tmp_path):
    points = [("12015550100", 0, 1), ("12015550100", 60, 3), ("12015550177", 0, 1), ("12015550188", 0, 1)]
    rows = ["{},1,{},{},{}".format(one, 1772438400 + after_s, *at(4, east)) for one, after_s, east in points]
    (tmp_path / "routes.csv").write_text("\n".join(["subscriber,trip,time,lat,lon", *rows]))
    reader = Reader(streets)
    assert [trip.person for trip in reader.routes(tmp_path / "routes.csv")] == ["12015550100"]
    assert reader.notes == [f"{tmp_path}/routes.csv, line 4 and 1 more: trips that last no time are left out"]


def test_times_with_offsets_and_unix_times_share_a_clock(streets, tmp_path):
    lat, lon = at(4, 4)
    (tmp_path / "a.csv").write_text(
        f"user;timestamp;latitude;longitude\nana;2026-03-02T09:00:00+01:00;{lat};{lon}\n"
    )
    (tmp_path / "b.csv").write_text(f"MSISDN,time,lon,lat\nana,1772438400,{lon},{lat}\n")
    (trace,) = Reader(streets).traces([tmp_path / "a.csv", tmp_path / "b.csv"], None).values()
    assert trace.time_s.tolist() == [1772438400]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subscriber,time,tower\nana,2026-03-02 08:00:00,T1\n", "Give the table of towers"),
        ("subscriber,lat,lon\nana,48.0,11.0\n", "no time column"),
        ("subscriber,time,lat,lon\n1.20156E+10,2026-03-02 08:00:00,48.0,11.0\n", "rounded by a spreadsheet"),
        ("time,lat,lon\n2026-03-02 08:00:00,48.0,11.0\n", "no subscriber column"),
        ("subscriber,time,lat,lon\nana,2026-03-02 08:00:00,5300000,11.0\n", "line 2, column 3"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(streets, tmp_path, text, message):
    (tmp_path / "traces.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Reader(streets).traces([tmp_path / "traces.csv"], None)


def test_a_day_is_cut_into_trips_at_a_rest_and_at_a_silence():
    time_s = np.r_[np.arange(0, 4800, 20), np.arange(9000, 9300, 20)]
    east = np.interp(time_s, [0, 600, 4200, 4800, 9000, 9300], [0, 6000, 6000, 0, 0, 3000])
    trace = Trace(time_s, np.column_stack([east, 200.0 * (np.arange(len(east)) % 2)]))
    spells = [(trip.start_s, trip.end_s) for trip in find_trips({"A": {"ana": trace}})]
    assert np.array(spells) == pytest.approx(np.array([(0, 600), (4200, 4780), (9000, 9280)]), abs=60)


def test_a_tower_at_the_rim_serves_the_outside():
    grid = np.stack(np.meshgrid(np.arange(15.0), np.arange(15.0)), axis=-1).reshape(-1, 2) * 200
    shift = (coverage_centres(grid) - grid).reshape(15, 15, 2)
    assert np.abs(shift[7, 7]).max() < 10 and shift[7, 0, 0] < -100 and shift[14, 7, 1] > 100


@pytest.mark.parametrize("as_wkt", [False, True])
def test_an_edge_list_gives_one_way_and_two_way_streets(tmp_path, as_wkt):
    sides = [((0, 0), (0, 1), "yes"), ((0, 1), (1, 1), "no"), ((1, 1), (0, 0), "1"), ((1, 1), (0, 1), "no")]
    row = '"LINESTRING ({1} {0}, {3} {2})",{4},50' if as_wkt else "{},{},{},{},{},50"
    header = ("geometry" if as_wkt else "from_lat,from_lon,to_lat,to_lon") + ",oneway,speed_kmh"
    (tmp_path / "roads.csv").write_text(
        "\n".join([header, *(row.format(*at(*a), *at(*b), o) for a, b, o in sides)])
    )
    roads = read_streets(tmp_path / "roads.csv").roads
    assert sorted(roads.length_m) == pytest.approx([250, 250, 250, 353.6], abs=0.2) and set(
        roads.speed_kmh
    ) == {50}


def test_beijings_layout_is_read_although_some_counts_are_wrong(real_data):
    folder = real_data / "beijing_sparsetaxi"
    streets = read_streets(folder / "map")
    lines = read_traces(streets, folder / "manual_matched/beijing_sparse.coor.txt")
    assert len(lines) == 23 and [len(line) for line in lines[:3]] == [104, 188, 118]
    assert streets.covers(lines[0].xy).all()
