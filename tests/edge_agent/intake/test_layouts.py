"""Which columns are times, sensors and values, in the layouts that authorities use."""

import numpy as np
import pytest

HOURS = range(24)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Zählstelle;Datum;Stunde;Anzahl", lambda s, h, v: f"{s};02.01.2024;{h};{v}"),
        ("Zst;Datum;Stunde;KFZ", lambda s, h, v: f"{s};20240102;{h + 1};{v}"),
        ("RequestID,Yr,Month,Day,HH,MM,Vol,SegmentID", lambda s, h, v: f"9,2024,1,2,{h},0,{v},{s}"),
        ("site,date,time,count", lambda s, h, v: f"{s},2024-01-02,{h:02}00,{v}"),
        ("site,date,period,count", lambda s, h, v: f"{s},2 January 2024,{h:02}:00-{h + 1:02}:00,{v}"),
        ("end,start,Detector,Volume", lambda s, h, v: f"2024-01-02 {h}:59,2024-01-02 {h}:00,{s},{v}"),
        ("id,station,ts,lat,lon,flow,speed_limit", lambda s, h, v: f"{v}9,{s},2024-01-02 {h}:00,1,2,{v},50"),
        (",timestamp,sensor,reading", lambda s, h, v: f"{v},2024-01-02 {h}:00,{s},{v}"),
        ("Yr,M,D,HH,MM,Vol,SegmentID", lambda s, h, v: f"2024,1,2,{h},0,{v},{s}"),
        ("site,date,hour,count", lambda s, h, v: f"{s},2024-01-02,{h:02}-{h + 1:02},{v}"),
        ("site,date,hour,count", lambda s, h, v: f"{s},2024-01-02,{100 * h + 100},{v}"),
        ("day,interval,detid,flow", lambda s, h, v: f"2024-01-02,{3600 * h},{s},{v}"),
        ("site,date,time,count", lambda s, h, v: f"{s},2024-01-02,{60 * h},{v}"),
        ("site,eind,begin,flow", lambda s, h, v: f"{s},2024-01-02 {h}:59,2024-01-02 {h}:00,{v}"),
        ("Identifiant arc;Date;Débit horaire", lambda s, h, v: f"{s};2024-01-02T{h:02}:00+01:00;{v}"),
    ],
)
def test_ordinary_long_tables_need_no_settings(read, header, row):
    series = read("\n".join([header, *(row(s, h, s * 100 + h) for s in (7, 8) for h in HOURS)]))
    assert series.sensors == ("7", "8")
    assert (str(series.times[0]), series.step_s) == ("2024-01-02T00:00:00", 3600)
    np.testing.assert_array_equal(series.values, [[700 + h, 800 + h] for h in HOURS])


@pytest.mark.parametrize(
    "names",
    [
        [f"{h:02}:00" for h in HOURS],
        [f"H{h + 1}" for h in HOURS],
        [f"hour_{h:02}" for h in HOURS],
        [f"{h:02}_{h + 1:02}" for h in HOURS],
        [f"{(h - 1) % 12 + 1}:00-{h % 12 + 1}:00{'AM' if h < 11 or h == 23 else 'PM'}" for h in HOURS],
    ],
)
def test_a_row_per_day_with_a_column_per_hour(read, names):
    rows = [["A", f"2024-01-0{day + 1}", *range(24 * day, 24 * day + 24), 999] for day in (0, 1)]
    series = read([["station", "date", *names, "total"], *rows])
    np.testing.assert_array_equal(series.values[:, 0], np.arange(48))
    assert str(series.times[0]) == "2024-01-01T00:00:00"


def test_sensors_may_have_names_that_sound_like_columns(read):
    names = ["Station Road", "sensor_12", "Snow Hill", "Junction", "Speed Street", "Q", "T", "a", "b", "c"]
    series = read([["time", *names, "Total"], *([f"2024-01-02 {h}:00", *range(h, h + 11)] for h in HOURS)])
    assert series.sensors == tuple(names)


def test_directions_of_one_site_are_sensors_of_their_own(read):
    rows = [["A", way, f"2024-01-02 {h}:00", h + 50 * (way == "S")] for way in "NS" for h in HOURS]
    series = read([["site", "direction", "time", "flow"], *rows])
    assert series.sensors == ("A/N", "A/S")
    np.testing.assert_array_equal(series.values[3], [3, 53])


def test_ids_keep_their_zeros_but_not_a_spreadsheets_formatting(read):
    ids = ["007", "007", "1200", "1200.0", "te1", "TE1"]
    series = read([["time", "site", "flow"], *([f"2024-01-02 {n % 2}:00", s, n] for n, s in enumerate(ids))])
    assert series.sensors == ("007", "1200", "te1")


def test_several_values_need_choosing(read, refusal):
    rows = [
        ["time", "site", "Flow", "Speed (km/h)"],
        *([f"2024-01-02 {h}:00", "A", h, 50 + h] for h in HOURS),
    ]
    assert "'Flow', 'Speed (km/h)'. Choose one, as in --set data.value=Flow" in refusal(rows)
    assert "Did you mean 'Flow'?" in refusal(rows, value="flwo")
    series = read(rows, value="speed")
    assert (series.values[1, 0], series.quantity, series.unit) == (51, "speed", "km/h")


def test_unknown_columns_are_asked_for_and_then_mapped(read, refusal):
    rows = [["kiedy", "punkt", "ile"], *([f"2024-01-02 {h}:00", s, s + h] for h in HOURS for s in (10, 50))]
    assert "Set data.sensor to one of 'punkt', 'ile'" in refusal(rows)
    np.testing.assert_array_equal(read(rows, sensor=("punkt",)).values[2], [12, 52])


def test_values_that_may_be_sensors_are_asked_about(read, refusal):
    rows = [["time", "flow_a", "flow_b", "speed_a"], *([f"2024-01-02 {h}:00", h, h, 50] for h in HOURS)]
    assert "data.layout=wide" in refusal(rows)
    assert read(rows, layout="wide", value="flow").sensors == ("flow_a", "flow_b")


def day_of(day, offset=0):
    return [["time", "volume"], *([f"{day} {h}:00", h + offset] for h in HOURS)]


def test_a_folder_with_a_file_per_sensor(read, save):
    save(day_of("2024-01-02"), "in/s10.csv")
    save(day_of("2024-01-02", 100), "in/s2.CSV")
    save("sensor,lat,lon\ns2,1.5,2.5\n", "in/sites.csv")
    save("", "in/new.csv")
    series = read(save("Counts, 2024\nsee 1, 2, 3", "in/README.txt").parent)
    assert series.sensors == ("s2", "s10")
    np.testing.assert_array_equal(series.values[5], [105, 5])
    assert sum("Passed over" in note for note in series.notes) == 2


def test_monthly_files_of_a_sensor_are_one_sensor(read, save):
    paths = [
        save(day_of(f"2024-0{m}-02"), f"{site}_2024-0{m}.csv") for site in ("north", "south") for m in (1, 2)
    ]
    series = read(*paths)
    assert (series.sensors, series.values.shape) == (("north", "south"), (48, 2))


def test_a_file_takes_its_date_order_from_the_others(read, save):
    series = read(save(day_of("02/01/2024"), "a/s.csv"), save(day_of("13/01/2024"), "b/s.csv"))
    assert str(series.times[0]) == "2024-01-02T00:00:00"


def test_files_of_different_quantities_do_not_mix(refusal, save):
    speeds = [["time", "speed"], *day_of("2024-01-02")[1:]]
    assert "b.csv: holds speed" in refusal(save(day_of("2024-01-02"), "a.csv"), save(speeds, "b.csv"))


def test_missing_paths_and_empty_folders_are_named(refusal, tmp_path):
    assert "gone.csv: No such file" in refusal(tmp_path / "gone.csv")
    assert "no data files" in refusal(tmp_path)


def test_a_class_is_not_taken_for_the_total_beside_it(read, refusal):
    rows = [["site", "time", "Total", "Bus"], *(["A", f"2024-01-02 {h}:00", 100 + h, 2] for h in HOURS)]
    assert "data.value=Total" in refusal(rows)
    assert read(rows, value="Total").values[3, 0] == 103


def test_detectors_numbered_within_each_site_with_a_column_per_quarter_hour(read):
    header = ["NB_SCATS_SITE", "QT_INTERVAL_COUNT", "NB_DETECTOR", *(f"V{n:02}" for n in range(96))]
    rows = [[s, "2024-01-02 00:00:00", d, *range(s + d, s + d + 96)] for s in (100, 200) for d in (1, 2)]
    series = read([header, *rows])
    assert (series.sensors, series.step_s) == (("100/1", "100/2", "200/1", "200/2"), 900)
    np.testing.assert_array_equal(series.values[95], [196, 197, 296, 297])


def test_steps_numbered_through_the_day(read):
    series = read([["site", "date", "interval", "flow"], *(["A", "2024-01-02", n + 1, n] for n in range(96))])
    assert (str(series.times[5]), series.values[5, 0]) == ("2024-01-02T01:15:00", 5)


def test_a_column_of_end_times_is_pointed_out(read):
    rows = [["End_Time", "flow"], *([f"2024-01-02 {h}:00", h] for h in HOURS)]
    assert any("data.stamps=end" in note for note in read(rows).notes)


def test_values_beside_the_forecast_one_are_resampled_by_their_own_rule(read, refusal):
    rows = [["time", "site", "flow", "speed"]]
    rows += [[f"2024-01-02 {h}:{m:02}", "A", 10, -1] for h in HOURS for m in (0, 30)]
    rows += [[f"2024-01-02 {h}:{m:02}", "B", 10, h + m] for h in HOURS for m in (0, 30)]
    series = read(rows, value="flow", beside=("speed",), step="1h")
    np.testing.assert_array_equal(series.values[2], [20, 20])
    np.testing.assert_array_equal(series.beside[2, :, 0], [np.nan, 17])
    assert series.select(np.array([1])).at(slice(3)).beside.ravel().tolist() == [15, 16, 17]
    assert "data.beside asks for 'flow'" in refusal(rows, value="flow", beside=("flow",))
    assert "data.beside asks for a column 'sped'" in refusal(rows, value="flow", beside=("sped",))
