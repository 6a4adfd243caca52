"""Forecasts that need no model. Each is (origins, HORIZON, sensors), in the data's unit, and never NaN."""

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic.clock import WEEK_S, Clock
from edge_agent.tasks.traffic.scoring import HORIZON, target_steps
from fleet_core.arrays import Floats, Indices


def newest_readings(values: Floats) -> Floats:
    """(T + 1, sensors): each sensor's newest reading before each origin.

    A sensor that has not reported yet gets the mean of those that have, or 0.
    """
    newest = np.full((len(values) + 1, values.shape[1]), np.nan, np.float32)
    steps = np.arange(len(values))
    for sensor, column in enumerate(values.T):
        source = np.maximum.accumulate(np.where(np.isfinite(column), steps, 0))
        newest[1:, sensor] = column[source]
    known = np.isfinite(newest)
    mean = newest.sum(axis=1, where=known) / np.maximum(known.sum(axis=1), 1)
    np.copyto(newest, mean[:, None], where=~known)
    return newest


def last_value(series: Series, origins: Indices) -> Floats:
    """The newest reading before the origin, at every horizon."""
    return np.repeat(newest_readings(series.values)[origins, None], HORIZON, axis=1)


def time_of_day_average(series: Series, origins: Indices, train_end: int) -> Floats:
    """The mean of the training readings at the target's time of day; the last value where there are none."""
    slot = Clock.of(series).slot
    training = series.values[:train_end]
    known = np.isfinite(training)
    totals, counts = np.zeros((2, slot.max() + 1, training.shape[1]))
    np.add.at(totals, slot[:train_end], np.where(known, training, 0))
    np.add.at(counts, slot[:train_end], known)
    average = np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)
    return _or_last_value(average.astype(np.float32)[slot[target_steps(origins)]], series, origins)


def same_time_last_week(series: Series, origins: Indices) -> Floats:
    """The reading seven days before the target; the last value where there is none."""
    seconds = Clock.of(series).seconds
    wanted = seconds[target_steps(origins)] - WEEK_S
    source = np.searchsorted(seconds[: len(series.values) - 1], wanted)
    forecast = series.values[source]
    forecast[(seconds[source] != wanted) | (source >= origins[:, None])] = np.nan
    return _or_last_value(forecast, series, origins)


def _or_last_value(forecast: Floats, series: Series, origins: Indices) -> Floats:
    np.copyto(forecast, newest_readings(series.values)[origins, None], where=~np.isfinite(forecast))
    return forecast
