"""Matrices with no time column."""

import numpy as np
import pytest


def flows(step_s=300, days=4, sensors=6, seed=0):
    """Whole counts with two rush hours a day."""
    hour = np.arange(days * 86_400 // step_s) * step_s / 3600 % 24
    shape = 4 + 200 * np.exp(-((hour - 8) ** 2) / 3) + 240 * np.exp(-((hour - 17) ** 2) / 5)
    return np.random.default_rng(seed).poisson(shape[:, None] * np.linspace(0.5, 1.5, sensors))


@pytest.mark.parametrize(
    "ids", [[773869, 767541, 767542, 717447, 717446, 717445], range(6), range(1, 7), "abcdef"]
)
def test_a_header_of_ids_is_not_read_as_counts(read, ids):
    series = read([ids, *flows()], step="5min")
    assert series.sensors == tuple(map(str, ids))
    np.testing.assert_array_equal(series.values, flows())


@pytest.mark.parametrize("seed", range(8))
def test_a_first_row_of_counts_is_not_read_as_ids(read, seed):
    values = flows(seed=seed)[30 * seed :]
    series = read(values, step="5min")
    assert series.sensors == tuple("012345")
    np.testing.assert_array_equal(series.values, values)


def test_ids_in_the_range_of_the_counts_are_asked_about(read, refusal):
    rows = [[101, 230, 145, 187, 96, 203], *flows()]
    assert "data.header=true" in refusal(rows, step="5min")
    assert read(rows, step="5min", header=True).sensors[0] == "101"
    assert read(rows, step="5min", header=False).values[0, 0] == 101


@pytest.mark.parametrize("corner", ["", "index", "step", "t"])
def test_a_column_of_row_numbers_is_no_sensor(read, corner):
    series = read(
        [[corner, 400001, 400017], *([n, *row] for n, row in enumerate(flows(sensors=2)))], step="5min"
    )
    assert series.sensors == ("400001", "400017")
    np.testing.assert_array_equal(series.values, flows(sensors=2))


@pytest.mark.parametrize("step_s", [60, 300, 600, 900, 1800, 3600])
def test_the_step_comes_from_a_clear_daily_cycle(read, step_s):
    series = read(flows(step_s), header=False)
    assert (series.step_s, series.dated) == (step_s, False)
    assert series.times[0].astype(int) % 86_400 == 0
    assert any("repeat every" in note for note in series.notes)


@pytest.mark.parametrize(
    "values",
    [
        flows(days=2),
        flows(1200, days=9),
        flows(240),
        np.random.default_rng(0).normal(50, 5, (2000, 4)),
        np.ones((999, 3)),
    ],
    ids=["two days", "20 min", "4 min", "noise", "constant"],
)
def test_without_a_clear_cycle_the_step_is_asked_for(refusal, values):
    assert "data.step" in refusal(values, header=False)


def test_weekday_series_skip_weekends(read):
    series = read(flows(3600, days=3), step="1h", start="2012-05-03", days="weekdays")
    assert [str(time) for time in series.times[::24].astype("M8[D]")] == [
        "2012-05-03",
        "2012-05-04",
        "2012-05-07",
    ]


def test_zero_is_a_gap_in_speeds_and_a_reading_in_flows(read):
    speeds, counts = np.random.default_rng(0).normal(60, 4, (100, 3)).round(2), flows()
    speeds[7, 1] = counts[7, 1] = 0
    assert np.argwhere(np.isnan(read(speeds, step="5min").values)).tolist() == [[7, 1]]
    assert read(counts, step="5min").values[7, 1] == 0
    assert read(speeds, step="5min", quantity="flow").values[7, 1] == 0


def test_a_row_of_empty_cells_keeps_its_step(read):
    series = read("a,b\n1,2\n,\n\n3,4\n,\n", step="5min")
    np.testing.assert_array_equal(series.values, [[1, 2], [np.nan, np.nan], [3, 4]])


def test_matrices_continue_each_other_only_if_alike(read, refusal, save):
    first = save("a,b\n1,2\n", "1.csv")
    assert read(first, save("a,b\n3,4\n", "2.csv"), step="1h").values.tolist() == [[1, 2], [3, 4]]
    assert "3.csv: has no times" in refusal(first, save("a,c\n3,4\n", "3.csv"), step="1h")


def test_a_long_table_without_dates_is_not_a_matrix(refusal):
    assert "no column of dates" in refusal("sensor,flow\n1,20\n2,30\n", step="5min")
