from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edge_agent.intake.series import Series
from edge_agent.scheduler.feed import TrafficFeed, live_split
from edge_agent.scheduler.signals import measure_signals
from edge_agent.tasks.task import Signals
from edge_agent.tasks.traffic.features import FEATURES
from edge_agent.tasks.traffic.scoring import target_steps

DAY = 288
MANIFEST = SimpleNamespace(settings={"features": FEATURES, "horizon": 12, "sensors": 8})


def roads(steps):
    """Eight sensors from a Monday on, at 100 km/h but for a rush each morning."""
    values = 100 + np.random.default_rng(0).normal(0, 1, (steps, 8)).astype(np.float32)
    values[np.isin(np.arange(steps) % DAY // 12, (7, 8))] -= 60
    times = np.datetime64("2026-03-02T00:00:00") + np.arange(steps) * np.timedelta64(300, "s")
    return Series(tuple("abcdefgh"), values, times, 300, quantity="speed")


def last_hours(series, hours):
    return measure_signals(series, series.times[-12 * hours - 1])


def test_the_daily_rush_is_no_event():
    signals = last_hours(roads(4 * DAY), 24)
    assert (signals.new_s, signals.congested_share) == (86_400, 0)
    assert signals.drift < 0.005


@pytest.mark.parametrize(("steps", "change", "share"), [(6, -50, 3 / 8), (5, -50, 0), (6, 50, 0)])
def test_congestion_is_half_an_hour_well_below_the_usual_speed(steps, change, share):
    series = roads(4 * DAY)
    series.values[-20 : steps - 20, :3] += change
    assert last_hours(series, 6).congested_share == share


@pytest.mark.parametrize(("sensors", "drift"), [(8, 0.1), (1, 0)])
def test_drift_is_a_lasting_shift_of_most_sensors(sensors, drift):
    series = roads(4 * DAY)
    series.values[-72:, :sensors] -= 10
    assert last_hours(series, 6).drift == pytest.approx(drift, abs=0.01)


def test_gaps_and_a_first_day_raise_no_event():
    assert measure_signals(roads(100), None) == Signals(new_s=30_000)
    series = roads(3 * DAY)
    series.values[-12:] = np.nan
    assert last_hours(series, 1) == Signals()


def test_the_newest_readings_are_trained_on_and_held_out_ones_never_are():
    trained, held, newest = set(), set(), 0
    for steps in range(3 * DAY, 6 * DAY, 25):
        split = live_split(roads(steps))
        trained |= set(target_steps(split.train).ravel())
        held |= set(target_steps(split.validation).ravel())
        newest += split.train[-1] >= steps - 24
    assert held and not held & trained
    assert newest >= 28  # of 35


def test_a_refresh_takes_in_new_and_late_readings_and_nothing_else_does():
    held = [roads(3 * DAY)]
    feed = TrafficFeed(lambda: held[0], None, MANIFEST)
    first, examples = feed.data, feed.examples
    feed.refresh()
    assert feed.data is first
    held[0] = roads(4 * DAY)
    assert (feed.examples, feed.signals().new_s) == (examples, 86_400)
    feed.refresh()
    assert feed.examples > examples
    assert feed.signals() == Signals()
    held[0] = replace(held[0], values=held[0].values + 1)
    feed.refresh()
    assert feed.data.series is held[0]
