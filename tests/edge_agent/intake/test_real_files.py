"""The public sets, each against a slow and obvious reading written for that file alone."""

import csv
import gzip
import lzma
import re
from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache
from statistics import fmean

import numpy as np
import pytest

from edge_agent.intake.graph import read_graph


def rows_of(path, delimiter=","):
    with {".xz": lzma.open, ".gz": gzip.open}[path.suffix](path, "rt", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=delimiter))


def assert_holds(series, expected):
    """`expected` maps (sensor, time) to a value. The series must hold those and nothing else."""
    row = {time: index for index, time in enumerate(series.times.tolist())}
    column = {name: index for index, name in enumerate(series.sensors)}
    grid = np.full(series.values.shape, np.nan)
    for (sensor, time), value in expected.items():
        grid[row[time], column[sensor]] = value
    np.testing.assert_allclose(series.values, grid, rtol=1e-6)
    assert {time.date() for time in row} == {time.date() for _, time in expected}


@pytest.mark.parametrize(
    ("name", "graph", "header"),
    [
        ("los_loop/los_speed.csv.xz", "graph_sensor_locations.csv", 1),
        ("pemsd7m/V_228_first34days.csv.xz", "W_228.csv.xz", 0),
    ],
)
def test_benchmark_matrices(real_data, read, name, graph, header):
    series, rows = read(real_data / name), np.loadtxt(real_data / name, delimiter=",")
    np.testing.assert_allclose(series.values, rows[header:], rtol=1e-6)
    assert series.sensors == tuple(str(int(n)) for n in (rows[0] if header else range(228)))
    assert series.step_s == 300
    assert read_graph((real_data / name).with_name(graph), series.sensors).any(axis=1).all()


def test_road_distances_and_positions_agree_on_neighbours(real_data):
    sensors = [str(index) for index in range(228)]
    by_road = read_graph(real_data / "pemsd7m/W_228.csv.xz", sensors)
    by_air = read_graph(real_data / "pemsd7m/PeMSD7_M_Station_Info.csv", sensors)
    assert np.corrcoef(by_road.ravel(), by_air.ravel())[0, 1] > 0.9


@pytest.mark.parametrize(("value", "column"), [("flow", 4), ("v_kfz_mq_hr", 5)])
def test_berlin_in_the_months_when_the_clocks_change(real_data, read, value, column):
    paths = [real_data / f"berlin/mq_hr_2023_{month}.csv.gz" for month in ("03", "10")]
    when = cache(lambda day, hour: datetime.strptime(f"{day} {hour}", "%d.%m.%Y %H"))
    rows = [row for path in paths for row in rows_of(path, ";")[1:] if row[column] != "-1"]
    assert_holds(read(*paths, value=value), {(r[0], when(r[1], r[2])): float(r[column]) for r in rows})


def test_berlin_as_a_folder_with_its_workbook(real_data, read):
    series = read(real_data / "berlin", value="flow")
    # zcat mq_hr_*.csv.gz | awk -F';' '$1 != "mq_name" {n++; s += $5} END {print n, s}'
    assert (np.isfinite(series.values).sum(), np.nansum(series.values, dtype=float)) == (
        1_510_636,
        675_923_920,
    )
    graph = read_graph(next((real_data / "berlin").glob("*.xlsx")), series.sensors)
    # TE001 and TE002 are the two directions at one bridge.
    assert series.sensors[graph[series.sensors.index("TE001")].argmax()] == "TE002"


def test_metro_i94(real_data, read):
    path = real_data / "metro_i94/Metro_Interstate_Traffic_Volume.csv.xz"
    series, rows = read(path), rows_of(path)[1:]
    assert_holds(series, {(series.sensors[0], datetime.fromisoformat(r[7])): float(r[8]) for r in rows})
    outside = dict(zip(series.outside_names, series.outside.T, strict=True))
    holidays = {str(time)[:10] for time in series.times[outside["holiday"] == 1]}
    assert holidays == {row[7][:10] for row in rows if row[0] != "None"}
    assert np.nanmin(outside["temp"]) > 240
    assert np.nanmax(outside["rain_1h"]) < 60


@pytest.mark.parametrize(("value", "column"), [("flow", 3), ("speed", 8)])
@pytest.mark.parametrize(
    ("name", "spelling", "late_min"),
    [
        ("A2_AL1811_2014", "%d/%m/%Y", 0),
        ("M1_LM205_2014", "%d/%m/%Y", 0),
        ("M25_4915J_2023-01", "%Y/%m/%d", 14),
    ],
)
def test_webtris(real_data, read, name, spelling, late_min, value, column):
    path = real_data / f"raw_exports/webtris_{name}.csv.xz"
    rows, late = rows_of(path), timedelta(minutes=late_min)
    expected = {
        (rows[1][0], datetime.strptime(f"{r[0]} {r[1]}", f"{spelling} %H:%M:%S") - late): float(r[column])
        for r in rows[4:]
        if r[column]
    }
    assert_holds(read(path, value=value), expected)


def test_pems_web_report(real_data, read):
    path = real_data / "raw_exports/pems_station_report_train.csv.xz"
    expected = {
        ("pems_station_report_train", datetime.strptime(r[0], "%d/%m/%Y %H:%M")): float(r[1])
        for r in rows_of(path)[1:]
    }
    assert_holds(read(path), expected)


def test_datex(real_data, read):
    path = real_data / "raw_exports/ndw_trafficspeed_2017-03-02.xml.gz"
    expected = defaultdict(list)
    for site in gzip.decompress(path.read_bytes()).decode().split("<siteMeasurements")[1:]:
        name, minute = re.search(r'id="([^"]+)".*?<measurementTimeDefault>(.{16})', site).groups()
        for facts, speed in re.findall(r"<averageVehicleSpeed([^>]*)><speed>([\d.]+)<", site):
            if float(speed) or 'numberOfInputValuesUsed="0"' not in facts:  # no vehicle, so no speed
                expected[name, datetime.fromisoformat(minute)].append(float(speed))
    series = read(path, value="speed")
    assert len(series.sensors) == 17_141
    assert_holds(series, {key: fmean(speeds) for key, speeds in expected.items()})
