"""Weather, holidays and events."""

import numpy as np

TIMES = [
    f"2024-01-0{day} {hour:02}:{minute}" for day in (1, 2) for hour in range(24) for minute in ("00", "30")
]
READINGS = [["time", "flow"], *([time, 5] for time in TIMES)]


def signal(series, name):
    return series.outside[:, series.outside_names.index(name)]


def test_columns_beside_the_readings_become_signals(read):
    rows = [[time, 5, "None", 280, "Clear"] for time in TIMES]
    rows[0][2], rows[1][3], rows[2][4] = "New Year", 0, "Snow"
    rows.insert(0, ["time", "volume", "holiday", "temp", "weather"])
    series = read(rows)
    assert signal(series, "holiday").tolist() == [1] * 48 + [0] * 48
    np.testing.assert_array_equal(signal(series, "temp")[:3], [280, np.nan, 280])
    assert np.flatnonzero(signal(series, "weather=snow")).tolist() == [2]
    assert read(rows, outside=("temp",)).outside_names == ("temp",)
    assert read(rows, outside=("none",)).outside is None


def test_hourly_weather_holds_for_its_hour_and_never_comes_from_ahead(read, save):
    weather = save("time;temp\n" + "".join(f"01.01.2024 {h}:00;-{h},5\n" for h in (1, 2, 3, 6)), "w.csv")
    series = read(READINGS, outside_paths=(str(weather),))
    expected = [np.nan, np.nan, -1.5, -1.5, -2.5, -2.5, -3.5, -3.5, np.nan]
    np.testing.assert_array_equal(signal(series, "temp")[:9], expected)


def test_lists_of_dates_and_spans_become_flags(read, save):
    holidays = save("date,name\n2024-01-02,Berchtold\n2024-12-25,Christmas\n", "holidays.csv")
    events = save("start,end,visitors\n2024-01-01 01:15,2024-01-01 02:30,9000\n", "matches.csv")
    series = read(READINGS, outside_paths=(str(holidays), str(events)))
    assert signal(series, "holidays").tolist() == [0] * 48 + [1] * 48
    assert np.flatnonzero(signal(series, "matches")).tolist() == [2, 3, 4]


def test_signals_need_dates_to_join_on(refusal, save):
    paths = (str(save("2024-01-02\n", "holidays.csv")),)
    assert "data.start" in refusal("a,b\n1,2\n", step="1h", outside_paths=paths)


def test_holidays_come_first_and_words_last(read, save):
    rows = [["time", "volume", "weather", "temp"], *([time, 5, "Clear", 3] for time in TIMES)]
    series = read(rows, outside_paths=(str(save("2024-01-02\n", "breaks.csv")),))
    assert series.outside_names == ("breaks", "temp", "weather=clear")
