"""Steps, gaps, repeats, resampling and clocks."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from edge_agent.intake.settings import DataSettings

NAN = np.nan


def table(values, step_s, name="flow", start="2024-01-02T00:00", suffix="", site="A"):
    first = datetime.fromisoformat(start)
    rows = [
        [f"{first + timedelta(seconds=n * step_s)}{suffix}", site, v]
        for n, v in enumerate(values)
        if v is not None
    ]
    return [["time", "site", name], *rows]


@pytest.mark.parametrize("step_s", [30, 60, 120, 300, 900, 1200, 3600])
def test_absent_rows_are_gaps_and_order_does_not_matter(read, step_s):
    header, *rows = table([1, 0, None, None, 5, 6], step_s)
    series = read([header, *rows[::-1]])
    assert series.step_s == step_s
    np.testing.assert_array_equal(series.values[:, 0], [1, 0, NAN, NAN, 5, 6])


def test_days_without_readings_are_left_out(read):
    series = read(table([1] * 23 + [None] * (1 + 24 * 200) + [""] * 24 + [None, 2, 3], 3600))
    np.testing.assert_array_equal(series.values[22:, 0], [1, NAN, NAN, 2, 3])
    assert series.times[24] - series.times[0] == np.timedelta64(202, "D")


@pytest.mark.parametrize(
    ("name", "expected"), [("flow", [6, 15]), ("speed", [2, 5]), ("flow (veh/h)", [2, 5])]
)
def test_counts_add_and_the_rest_average(read, name, expected):
    assert read(table([1, 2, 3, 4, 5, 6], 300, name), step="15min").values[:, 0].tolist() == expected


def test_a_count_with_parts_absent_is_never_too_low(read):
    series = read(table([10, 10, None, 10, 10, None, None, 10], 900), step="1h")
    np.testing.assert_array_equal(series.values[:, 0], [40, NAN])


def test_sensors_with_different_steps_meet_at_the_longest(read):
    series = read(table([1] * 90, 300) + table([7] * 30, 900, site="B")[1:])
    assert (series.step_s, series.values.tolist()) == (900, [[3, 7]] * 30)


def test_a_short_file_does_not_set_the_step(read, save):
    late = table([5, None, 6], 300, start="2024-01-02T02:30")
    series = read(save(table([1] * 30, 300), "a.csv"), save(late, "b.csv"))
    np.testing.assert_array_equal(series.values[-4:, 0], [1, 5, NAN, 6])


@pytest.mark.parametrize(
    ("rows", "settings", "said"),
    [
        (table([1, 2, 3], 900), {"step": "5min"}, "Set data.step=15min"),
        (table([1, 2, 3], 300, "x"), {"step": "15min"}, "set data.quantity"),
        (table([1, 2, 3], 86_400), {}, "the longest step is 1h"),
        (table([1, 2, 3], 10), {}, "the shortest step is 30s"),
        (table([1], 60), {}, "no sensor has readings at two times"),
        (table([-1, -1], 60), {}, "every reading is blank or missing"),
    ],
)
def test_steps_that_cannot_be_had_are_refused(refusal, rows, settings, said):
    assert said in refusal(rows, **settings)


def test_stamps_that_jitter_keep_their_steps(read):
    clocks = ["10:00:02", "10:04:58", "10:10:00", "10:14:59", "10:20:03"]
    series = read([["time", "flow"], *([f"2024-01-02 {clock}", n] for n, clock in enumerate(clocks))])
    assert (series.step_s, series.values[:, 0].tolist()) == (300, [0, 1, 2, 3, 4])


@pytest.mark.parametrize(("start", "stamps"), [("00:14", "start"), ("00:14:59", "start"), ("00:15", "end")])
def test_a_step_is_labelled_by_its_beginning(read, start, stamps):
    series = read(table([1, 2], 900, start=f"2024-01-02T{start}"), stamps=stamps)
    assert str(series.times[0]) == "2024-01-02T00:00:00"


def test_repeated_rows_count_once(read):
    rows = table([1, 2, 3, 4], 1800)
    assert read(rows + rows[1:], step="1h").values[:, 0].tolist() == [3, 7]


@pytest.mark.parametrize(("how", "expected"), [("sum", 11), ("mean", 5.5), ("first", 1), ("last", 10)])
def test_rows_that_differ_at_every_time_need_a_rule(read, refusal, how, expected):
    rows = table([1, 2], 300) + table([10, 20], 300)[1:]
    assert "data.repeats" in refusal(rows)
    assert read(rows, repeats=how).values[0, 0] == expected


@pytest.mark.parametrize(("suffix", "clock"), [("Z", "local"), ("", "utc")])
def test_utc_moves_to_the_local_clock_across_both_changes(read, suffix, clock):
    def local(start):
        return read(table(range(24), 3600, start=start, suffix=suffix), timezone="Europe/Berlin", clock=clock)

    spring, autumn = local("2023-03-25T23:00"), local("2023-10-28T22:00")
    assert (str(spring.times[0]), str(autumn.times[0])) == ("2023-03-26T00:00:00", "2023-10-29T00:00:00")
    np.testing.assert_array_equal(spring.values[:5, 0], [0, 1, NAN, 2, 3])
    np.testing.assert_array_equal(autumn.values[:5, 0], [0, 1, 2.5, 4, 5])


def test_thin_sensors_can_be_left_out(read):
    rows = table([1] * 10, 300) + table([1, 1], 300, site="B")[1:]
    assert read(rows, min_coverage=0.5).sensors == ("A",)


@pytest.mark.parametrize(
    "wrong",
    [
        {"step": "5"},
        {"step": "7min"},
        {"step": "2h"},
        {"start": "01/03/2012"},
        {"timezone": "Mars"},
        {"encoding": "hex"},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=f"data.{next(iter(wrong))}"):
        DataSettings(**wrong)
