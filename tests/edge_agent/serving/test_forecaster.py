import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.serving.bulletin import Origin
from edge_agent.serving.outlook import Model
from edge_agent.training.engine import Engine
from tests.edge_agent.daemon.roads import DAY, Unit, artifact, job_with, readings, time_of


def step_of(unit, step, **values):
    unit.push([{"sensor": name, "time": time_of(step), "value": value} for name, value in values.items()])
    return {one.sensor: one for one in unit.bulletin().sensors}


@pytest.fixture
def unit(tmp_path):
    return Unit(tmp_path)


def test_the_first_reading_gives_a_forecast_without_an_interval(unit):
    one = step_of(unit, 5, a=61.5)["a"]
    assert (one.source, one.forecast, one.lower) == ("last value", [61.5] * 12, None)
    assert one.times == [time_of(step) for step in range(6, 18)]


def test_each_sensor_goes_by_its_own_newest_reading_until_it_falls_silent(unit):
    step_of(unit, 0, a=1, b=2, c=3)
    sensors = step_of(unit, 1, a=4)
    assert [sensors[name].times[0] for name in "abc"] == [time_of(2), time_of(1), time_of(1)]
    silent = step_of(unit, 9, a=5, b=6)["c"]
    assert (silent.stale, silent.last_time, silent.times[0]) == (True, time_of(0), time_of(10))


def test_each_forecast_is_scored_once_even_if_its_truth_comes_late_or_twice(unit):
    for step in range(20):
        step_of(unit, step, a=10 + step)  # so the last value is off by its horizon
        step_of(unit, step, a=10 + step)
    by_horizon = [20 - horizon for horizon in range(1, 13)]
    scores = unit.forecaster.scores
    assert scores.count == sum(by_horizon)
    assert scores.mae_by_horizon == list(range(1, 13))
    assert (
        scores.mae
        == scores.last_value_mae
        == pytest.approx(np.average(range(1, 13), weights=by_horizon), 1e-4)
    )
    step_of(unit, 21, a=31)
    step_of(unit, 20, a=30)
    assert unit.forecaster.scores.count == sum(by_horizon) + 11 + 12


def test_scores_outlast_a_restart(unit):
    for step in range(14):
        step_of(unit, step, a=10 + step)
    unit.cut_power()
    assert Unit(unit.folder).forecaster.scores.count == sum(range(13))  # as of the last full hour


def test_intervals_have_the_width_that_theory_gives_and_widen_when_the_noise_does(unit):
    rng, names = np.random.default_rng(1), [f"s{number}" for number in range(8)]
    unit.push(
        [{"sensor": n, "time": time_of(t), "value": rng.normal(80, 2)} for t in range(4 * DAY) for n in names]
    )

    def widths(steps, noise):
        issued = (step_of(unit, step, **{name: rng.normal(80, noise) for name in names}) for step in steps)
        return [
            np.mean([np.subtract(one.upper, one.lower) for one in sensors.values()]) for sensors in issued
        ]

    theory = 2 * 1.2816 * 2 * np.sqrt(2)  # 80% of the difference of two readings
    assert np.mean(widths(range(4 * DAY, 4 * DAY + 20), 2)) == pytest.approx(theory, rel=0.1)
    assert np.mean(widths(range(4 * DAY + 20, 4 * DAY + 90), 4)[-20:]) == pytest.approx(2 * theory, rel=0.2)


def test_an_alert_is_raised_once_and_cleared_only_well_above_the_threshold(unit):
    def active(step, value):
        step_of(unit, step, a=value)
        return [(alert.since, alert.threshold) for alert in unit.forecaster.bulletin.alerts]

    unit.push([{"sensor": "a", "time": time_of(step), "value": 100} for step in range(50)])
    assert active(50, 62) == []
    assert active(51, 55) == active(52, 62) == [(time_of(51), 60)]
    assert active(53, 70) == []


@pytest.mark.parametrize(("more", "alerts"), [((), 0), (("alerts.above=30",), 1)])
def test_other_quantities_need_a_threshold(tmp_path, more, alerts):
    unit = Unit(tmp_path, overrides=["data.quantity=occupancy", *more])
    for step, value in enumerate([20] * 15 + [2, 45]):
        step_of(unit, step, a=value)
    assert len(unit.forecaster.bulletin.alerts) == alerts


@pytest.mark.parametrize("weight", [5.0, np.nan])
def test_a_model_that_is_worse_than_the_last_value_is_not_used(unit, weight):
    unit.push(readings(0, DAY))
    weights = np.full_like(artifact().weights, weight)
    unit.forecaster.serve(Model(Origin(1, 3, False), job_with(), Engine(artifact()), weights))
    for one in unit.bulletin().sensors:
        assert (one.source, one.forecast) == ("last value", [one.last_value] * 12)


def test_a_model_that_cannot_run_is_reported_and_the_last_value_served(unit):
    unit.push(readings(0, DAY))
    broken = replace(artifact(), graphs={"step": b"", "infer": b"junk"})
    unit.forecaster.serve(Model(Origin(1, 3, False), job_with(), Engine(broken), broken.weights))
    assert (unit.bulletin().model, len(unit.bulletin().sensors)) == (None, 2)
    assert "infer graph failed" in unit.forecaster.problem


runs = st.tuples(
    st.sampled_from("abc"), st.integers(0, 3000), st.integers(1, 90), st.sampled_from([0, 1e-30, 50, 1e9])
)


@settings(max_examples=25)
@given(st.lists(runs, min_size=1, max_size=5))
def test_any_readings_give_finite_forecasts_inside_their_intervals(history):
    """An exception here would stop the agent again at every start, on the same stored readings."""
    weights = np.random.default_rng(0).normal(0, 0.01, artifact().weights.shape).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        unit = Unit(Path(folder))
        unit.forecaster.serve(Model(Origin(1, 3, False), job_with(), Engine(artifact()), weights))
        for sensor, first, count, size in history:
            steps = range(first, first + count)
            unit.push([{"sensor": sensor, "time": time_of(t), "value": size * (t % 7) / 7} for t in steps])
            for one in unit.bulletin().sensors:
                assert np.isfinite(one.forecast).all()
                assert not one.lower or (np.diff([one.lower, one.forecast, one.upper], axis=0) >= 0).all()
