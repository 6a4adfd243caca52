"""The series over time that a sensor's features are read from: its readings, and what is usual for it."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
from numba import njit

from edge_agent.tasks.traffic.clock import DAY_S, Clock
from edge_agent.tasks.traffic.peers import Peers
from edge_agent.tasks.traffic.scoring import HORIZON, LAGS
from fleet_core.arrays import Floats

USUAL_DAYS = 15
USUAL_WEEKS = 5
_TELLING_WEEKEND_S = 3 * DAY_S  # with less, all days win merely by being more
_DRIFT_STEPS = 36
_DRIFT_GAIN = 10.0  # brings typical drifts near 1


class Track(IntEnum):
    """What is kept for each sensor and step. Readings are in levels, and NaN is unknown."""

    READING = 0  # with gaps filled
    MISSING = 1
    DRIFT = 2  # how far readings have lately been from WEEKLY
    LOW = 3  # quantiles over days of the same kind: working day or weekend
    USUAL = 4
    HIGH = 5
    LATEST = 6  # the newest day of the same kind
    WEEKLY = 7  # the median over the same day of the week


def build_tracks(
    readings: Floats, clock: Clock, train_end: int, first_days: Mapping[int, Floats] = {}
) -> Floats:
    """(N, tracks, LAGS + T + HORIZON) from cleaned `readings` (N, T). Step t is at index LAGS + t.

    A late sensor's first day tells what is usual for it, from the step on at which that day is over.
    """
    sensors, steps = readings.shape
    padded = np.full((sensors, len(Track), LAGS + steps + HORIZON), np.nan, np.float32)
    padded[:, [Track.READING, Track.MISSING]] = 1
    by_day = Peers.of(clock.slot)
    by_kind = Peers.of(2 * clock.slot + clock.weekend)
    by_weekday = Peers.of(7 * clock.slot + clock.weekday)
    for sensor, (row, tracks) in enumerate(zip(readings, padded[:, :, LAGS:], strict=True)):
        first = first_days.get(sensor, row[:0])
        past = np.concatenate([first, row[len(first) :]])
        daily, weekly = by_kind, by_weekday
        if _ignores_weekends(row[:train_end], clock, by_kind, by_day):
            daily = weekly = by_day
        tracks[Track.LOW : Track.HIGH + 1] = daily.quantiles(past, USUAL_DAYS, train_end, (0.2, 0.5, 0.8))
        tracks[Track.LATEST] = daily.median(past, 1, train_end)
        week = weekly.median(past, USUAL_WEEKS, train_end)
        tracks[Track.WEEKLY] = np.where(np.isnan(week), tracks[Track.USUAL], week)
        tracks[Track.LOW :, : len(first)] = np.nan
        tracks[Track.MISSING, :steps] = np.isnan(row)
        _follow(row, tracks[Track.WEEKLY], tracks[Track.READING], tracks[Track.DRIFT])
    return padded


def _ignores_weekends(training: Floats, clock: Clock, by_kind: Peers, by_day: Peers) -> bool:
    """Whether any day foretells a weekend better than weekends do: working days may be dated in a row."""
    end = len(training)
    if np.isfinite(training[clock.weekend[:end]]).sum() * clock.step_s < _TELLING_WEEKEND_S:
        return False
    apart, together = (
        np.abs(peers.median(training, USUAL_DAYS, end)[:end] - training)[clock.weekend[:end]]
        for peers in (by_kind, by_day)
    )
    return bool(np.nansum(together - apart) < 0)


@njit(cache=True, nogil=True)
def _follow(readings: Floats, usual: Floats, filled: Floats, drift: Floats) -> None:
    """Fill each gap by fading from the last reading to the usual one, and average the recent surprises."""
    value, surprise, mean = 1.0, 0.0, 0.0
    for step in range(len(readings)):
        reading, expected = readings[step], usual[step]
        if not np.isnan(reading):
            value = reading
            surprise = 0.0 if np.isnan(expected) else reading - expected
            mean += (surprise - mean) / _DRIFT_STEPS
        elif not np.isnan(expected):
            surprise -= surprise / LAGS
            value = expected + surprise
        filled[step], drift[step] = value, _DRIFT_GAIN * mean
