"""The reader of GPS traces: its three layouts, and their faults."""

import re

import numpy as np
import pytest

from edge_agent.intake.traces.trips import legs_of, trips_of
from fleet_core.errors import InputError
from tests.edge_agent.traces.files import START, northward, read, stamp, write_csv, write_plt

ROWS = northward((300, 10))


def as_rows(trace):
    return [(t, *at) for t, at in zip(trace.time_s.tolist(), trace.degrees.tolist(), strict=True)]


def gpx(rows, kind="cycling"):
    points = "".join(
        f'<trkpt lat="{a}" lon="{o}"><time>{stamp(t, "%FT%TZ")}</time></trkpt>' for t, a, o in rows
    )
    return f'<?xml version="1.0"?><gpx xmlns="urn:x"><trk><type>{kind}</type><trkseg>{points}</trkseg></trk></gpx>'


def test_the_three_layouts_give_the_same_trace(tmp_path):
    write_plt(tmp_path / "Geolife Trajectories 1.3", "010", "a", ROWS)
    (tmp_path / "ride.gpx").write_text(gpx(ROWS))
    (geolife,) = read(tmp_path / "Geolife Trajectories 1.3")[0].values()
    (track,) = read(tmp_path / "ride.gpx", timezone="Europe/Berlin")[0].values()
    (table,) = read(write_csv(tmp_path / "ann.csv", ROWS))[0].values()
    assert as_rows(geolife) == as_rows(track) == as_rows(table) == ROWS
    assert (geolife.person, table.person, set(track.mode)) == ("010", "ann", {1})
    assert [one.local_s[0] - START for one in (geolife, track, table)] == [8 * 3600, 2 * 3600, 0]


def test_a_tables_offsets_give_the_local_clock(tmp_path):
    lines = [f"{stamp(t + 19_800, '%FT%T')}+05:30,{lat},{lon}" for t, lat, lon in ROWS]
    (tmp_path / "a.csv").write_text("\n".join(["time,lat,lon", *lines]))
    trace = read(tmp_path / "a.csv")[0]["a"]
    assert (trace.time_s[0], trace.local_s[0]) == (START, START + 19_800)


@pytest.mark.parametrize(("zone", "offset_s"), [("+05:30", 19_800), ("-01:00", -3600), ("-05:00", -18_000)])
def test_a_gpx_files_offsets_give_the_local_clock_and_its_other_modes_are_named(tmp_path, zone, offset_s):
    local = gpx([(t + offset_s, *at) for t, *at in ROWS], "running").replace("Z<", f"{zone}<")
    (tmp_path / "a.gpx").write_text(local)
    people, notes = read(tmp_path)
    (trace,) = people.values()
    assert (trace.time_s[0], trace.local_s[0], set(trace.mode)) == (START, START + offset_s, {-1})
    assert "'running'" in notes


def test_a_column_that_may_number_trips_is_not_silently_taken_for_people(tmp_path):
    path = write_csv(tmp_path / "a.csv", [(*row, n // 40) for n, row in enumerate(ROWS)], "time,lat,lon,id")
    assert "taken for the person" in read(path)[1]
    assert "taken for the person" not in read(path, person="id")[1]


@pytest.mark.parametrize("seed", range(5))
def test_disorder_repeats_swaps_and_jumps_are_mended_and_counted(tmp_path, seed):
    rows = [*ROWS, ROWS[3], ROWS[4], (START + 1, 0, 0), (START + 2, 400.2, 116.3)]
    rows[10] = (rows[10][0], rows[10][2], rows[10][1])
    jumped = (20, 22, 40, 41, 42)
    for n in jumped:
        rows[n] = (rows[n][0], rows[n][1], 116.31)
    write_plt(tmp_path, "000", "a", [rows[n] for n in np.random.default_rng(seed).permutation(len(rows))])
    people, notes = read(tmp_path)
    assert as_rows(people["000"]) == [row for n, row in enumerate(ROWS) if n not in jumped]
    for said in (
        "turned back: 1",
        "in degrees, left out: 2",
        "repeat a time, left out: 2",
        "jumps, left out: 5",
    ):
        assert said in notes


def test_a_swap_that_is_possible_either_way_is_told_by_the_other_files_or_named(tmp_path):
    rows = northward((300, 10), origin=(-30.0, -51.2))
    write_plt(tmp_path, "000", "a", rows[:40])
    write_plt(tmp_path, "000", "b", [(t, lon, lat) for t, lat, lon in rows[40:]])
    assert as_rows(read(tmp_path)[0]["000"]) == rows
    turned = write_csv(tmp_path / "t.csv", rows, "time,lon,lat")
    assert "around 51°S 30°W" in read(turned)[1]
    assert as_rows(read(turned, coordinates="swapped")[0]["t"]) == rows


def test_labels_that_disagree_label_nothing_and_neighbours_stay_apart(tmp_path):
    labels = [(0, 100, "taxi"), (80, 150, "subway"), (155, 200, "bus"), (205, 250, "bus"), (255, 300, "boat")]
    write_plt(tmp_path, "000", "a", ROWS, [*labels, (9000, 9100, "walk")])
    people, notes = read(tmp_path)
    trace = people["000"]
    legs = [(*(trace.time_s[leg][[0, -1]] - START), trace.mode[leg.start]) for leg in legs_of(trace)]
    assert legs == [(0, 75, 3), (105, 150, 4), (155, 200, 2), (205, 250, 2)]
    assert all(said in notes for said in ("disagree", "cover no point: 1", "'boat'"))


def test_a_copied_file_stays_with_whoever_labelled_it_and_lone_points_are_named(tmp_path):
    write_plt(tmp_path, "000", "a", ROWS)
    write_plt(tmp_path, "001", "a", ROWS, [(0, 300, "bus")])
    write_plt(tmp_path, "001", "b", ROWS)
    write_plt(tmp_path, "002", "a", ROWS[:1])
    people, notes = read(tmp_path)
    assert list(people) == ["001"]
    assert all(
        said in notes for said in ("same person's files", "another person's", "two points, left out: 2")
    )


def test_rounded_days_and_a_cut_last_line_lose_no_other_point(tmp_path):
    path = write_plt(tmp_path, "000", "a", ROWS)
    path.write_text(re.sub(r"(39744\.\d\d)\d+", r"\1", path.read_text()) + "39.93,11")
    people, notes = read(tmp_path)
    assert as_rows(people["000"]) == ROWS
    assert "a.plt, line 68" in notes


def test_a_table_of_several_people_needs_their_column(tmp_path):
    rows = [(t, lat + n, lon, who, "Taxi") for t, lat, lon in ROWS for n, who in enumerate("ab")]
    path = write_csv(tmp_path / "all.csv", rows, "time,lat,lon,who,mode")
    with pytest.raises(InputError, match=r"set data\.person"):
        read(path)
    people = read(path, person="who")[0]
    assert (as_rows(people["a"]), set(people["b"].mode)) == (ROWS, {3})


def test_people_whose_loggers_never_tick_together_are_not_taken_for_one(tmp_path):
    far = northward((300, 10), start=START + 2, origin=(39.95, 116.4))
    with pytest.raises(InputError, match=r"set data\.person"):
        read(write_csv(tmp_path / "both.csv", ROWS + far))
    (tmp_path / "ann.gpx").write_text(gpx(ROWS))
    (tmp_path / "bob.gpx").write_text(gpx(far))
    with pytest.raises(InputError, match="folder of their own"):
        read(tmp_path)
    (tmp_path / "bob.gpx").write_text(gpx([(t + 3600, *at) for t, *at in far]))
    assert [len(trace) for trace in read(tmp_path)[0].values()] == [2 * len(ROWS)]


@pytest.mark.parametrize("origin", [(40.7, -74.0), (39.9, 116.3)])
def test_a_mostly_swapped_file_that_would_be_polar_or_impossible_is_turned_back(tmp_path, origin):
    rows = northward((300, 10), origin=origin)
    written = [*rows[:20], *((t, lon, lat) for t, lat, lon in rows[20:])]
    people, notes = read(write_csv(tmp_path / "a.csv", written))
    assert as_rows(people["a"]) == rows
    assert f"turned back: {len(rows) - 20}" in notes


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.gpx", gpx(ROWS)[:500], "cut short"),
        ("a.gpx", '<!DOCTYPE gpx [<!ENTITY a "b">]><gpx/>', "DOCTYPE"),
        ("a.gpx", "<gpx>" + "<a>" * 100, "not GPX"),
        ("a.gpx", re.sub("<time>.*?</time>", "", gpx(ROWS)), "without a time"),
        ("a.plt", "word\n" * 20, "line 7: not a GeoLife point"),
        ("a.csv", "time,x,y\n2020-01-01 10:00:00,1,2\n", "data.latitude"),
        ("a.csv", "time,lat,lon\n2020-01-01 10:00:00,4400000,500000\n", "WGS 84"),
    ],
)
def test_bad_files_are_refused_with_their_cause(tmp_path, name, text, said):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=said):
        read(tmp_path / name)


def test_trips_end_at_stays_and_gaps_but_not_at_signals_or_tunnels(tmp_path):
    rows = northward((300, 10), (90, 0), (300, 10), (1800, 0), (2000, 12))
    rows = [row for row in rows if not 2700 < row[0] - START < 4200]
    rows += northward((200, 1.4), start=START + 20_000, origin=rows[-1][1:])
    trace = read(write_csv(tmp_path / "a.csv", rows))[0]["a"]
    spans = [trace.time_s[trip][[0, -1]] - START for trip in trips_of(trace)]
    assert np.allclose(spans, [(0, 690), (2490, 4490), (20_000, 20_200)], atol=35)
