import math

import numpy as np
import pytest

from edge_agent.tasks.traffic import HORIZON, Errors, Split
from edge_agent.tasks.traffic.baselines import last_value, same_time_last_week, time_of_day_average
from fleet_core.errors import InputError


def test_a_window_belongs_to_the_part_that_holds_all_its_targets():
    split = Split.of(101)
    assert split.train.tolist() == list(range(12, 49))
    assert split.validation.tolist() == list(range(60, 69))
    assert split.test.tolist() == list(range(80, 90))


def test_a_live_split_has_no_test_part():
    split = Split.of(100, test=False)
    assert (split.validation[0], split.validation[-1], len(split.test)) == (80, 88, 0)


@pytest.mark.parametrize("test", [True, False])
def test_too_little_data_is_refused_with_a_length_from_which_all_work(test):
    with pytest.raises(InputError, match=r"20 time steps.*at least \d+ steps") as refusal:
        Split.of(20, test=test)
    needed = int(str(refusal.value).split()[-2])
    with pytest.raises(InputError):
        Split.of(needed - 1, test=test)
    assert all(len(Split.of(steps, test=test).validation) for steps in range(needed, needed + 50))


def test_errors_match_a_plain_loop_and_add_across_devices():
    rng = np.random.default_rng(0)
    values = rng.choice([0, 3, 10, 40, np.nan], (40, 3)).astype(np.float32)
    origins = np.array([12, 13, 28])
    forecast = rng.uniform(0, 50, (3, HORIZON, 3)).astype(np.float32)

    def by_loop(horizons):
        pairs = [
            (float(forecast[window, ahead, sensor]), float(values[origin + ahead, sensor]))
            for window, origin in enumerate(origins)
            for ahead in horizons
            for sensor in range(3)
            if not math.isnan(values[origin + ahead, sensor])
        ]
        return {
            "mae": np.mean([abs(guess - truth) for guess, truth in pairs]),
            "rmse": math.sqrt(np.mean([(guess - truth) ** 2 for guess, truth in pairs])),
            "mape": np.mean([100 * abs(guess - truth) / truth for guess, truth in pairs if truth]),
        }

    parts = (Errors.of(forecast[..., own], values[:, own], origins) for own in ([0], [1, 2]))
    errors = sum(parts, Errors.zero())
    assert errors.metrics() == pytest.approx(by_loop(range(HORIZON)))
    assert errors.by_horizon()[4] == pytest.approx(by_loop([4]))


def test_a_nan_forecast_has_no_score_and_no_truth_is_not_a_perfect_one():
    forecast = np.ones((1, HORIZON, 1), np.float32)
    assert math.isnan(Errors.of(forecast, np.full((24, 1), np.nan), np.array([12])).mae)
    forecast[0, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        Errors.of(forecast, np.ones((24, 1)), np.array([12]))


@pytest.mark.parametrize(
    ("file", "header", "mae", "rmse"),
    [("los_loop/los_speed.csv.xz", 1, 4.408, 8.418), ("pemsd7m/V_228_first34days.csv.xz", 0, 3.707, 7.424)],
)
def test_the_last_value_scores_as_measured_independently(real_data, series_of, file, header, mae, rmse):
    series = series_of(np.loadtxt(real_data / file, delimiter=",", skiprows=header), step_s=300)
    origins = Split.of(len(series.values)).test
    errors = Errors.of(last_value(series, origins), series.values, origins)
    assert (errors.mae, errors.rmse) == pytest.approx((mae, rmse), abs=5e-4)


def test_the_last_value_reaches_over_gaps_and_borrows_for_a_silent_sensor(series_of):
    nan = np.nan
    series = series_of([[1, 10, nan], [2, nan, nan], [99, 99, 99]])
    assert last_value(series, np.array([2])).tolist() == [[[2, 10, 6]] * HORIZON]


def test_the_time_of_day_average_uses_training_readings_only(series_of):
    values = np.arange(96.0)
    values[[1, 2, 26]] = np.nan
    forecast = time_of_day_average(series_of(values), np.array([72]), train_end=48)
    assert forecast[0, :4, 0].tolist() == [12, 25, 71, 15]


def test_last_week_follows_the_calendar_when_days_are_left_out(series_of):
    whole = series_of(np.arange(240))
    kept = np.r_[0:24, 48:240]
    series = series_of(whole.values[kept], times=whole.times[kept])
    forecast = same_time_last_week(series, np.searchsorted(kept, [190, 220]))[..., 0]
    assert forecast[0].tolist() == [22, 23] + [189] * 10
    assert forecast[1].tolist() == list(range(52, 64))
