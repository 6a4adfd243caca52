import numpy as np
import pytest

from edge_agent.tasks.traffic import HORIZON, Errors
from edge_agent.tasks.traffic.congestion import Congestion
from edge_agent.tasks.traffic.intervals import Intervals
from edge_agent.tasks.traffic.scoring import target_steps, thinned


def test_the_threshold_comes_from_training_readings_alone(series_of):
    speeds = np.r_[np.full(95, 100.0), np.full(5, 20.0), np.full(100, 500.0)]
    congestion = Congestion.of(series_of(np.c_[speeds, np.full(200, np.nan)]), 100)
    assert not congestion.above
    np.testing.assert_allclose(congestion.threshold, [60, np.nan], rtol=1e-6)


@pytest.mark.parametrize(("quantity", "above"), [("", True), ("flow", True), ("speed", False)])
def test_flows_are_congested_when_high(series_of, flows, quantity, above):
    congestion = Congestion.of(series_of(flows, quantity=quantity), 432)
    assert congestion.above == above
    if above:
        assert congestion.holds(flows[:432]).mean() == pytest.approx(0.1, abs=0.005)


def test_f1_is_the_mean_over_both_classes_and_adds_across_devices():
    # Three hits, a miss, two false alarms, four all-clears, and a missing reading.
    values = np.tile(np.float32([30, 30, 30, 30, 90, 90, 90, 90, 90, 90, np.nan]), (HORIZON, 1))
    forecast = np.tile(np.float32([30, 30, 30, 90, 30, 30, 90, 90, 90, 90, 30]), (1, HORIZON, 1))
    congestion, origins = Congestion(np.full(11, 60, np.float32), above=False), np.array([0])
    first, second = (
        Errors.of(forecast[:, :, own], values[:, own], origins, congestion.select(own))
        for own in np.split(np.arange(11), [3])
    )
    assert (first + second).metrics()["f1"] == pytest.approx((6 / 9 + 8 / 11) / 2)
    assert (first + second).detection() == pytest.approx({"share": 0.4, "precision": 0.6, "recall": 0.75})
    assert "f1" not in Errors.of(forecast, values, origins).metrics()


def replayed(values):
    def flat(origins):
        return np.full((len(origins), HORIZON, values.shape[1]), 100, np.float32)

    origins = np.arange(400, len(values) - HORIZON)
    intervals = Intervals.fit(values, np.arange(100, 389), flat, 0.8)
    return origins, flat(origins), intervals.replay(values, origins, flat(origins))


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(0, 1, (1200, 6)).astype(np.float32)


def test_each_sensor_gets_the_width_of_its_own_noise(noise):
    spread = np.float32([1, 1, 3, 3, 9, 9])
    _, _, band = replayed(100 + spread * noise)
    np.testing.assert_allclose((band.upper - band.lower).mean(axis=(0, 1)), 2 * 1.2816 * spread, rtol=0.15)


def test_coverage_holds_when_the_errors_double(noise):
    values = 100 + noise * np.where(np.arange(1200) < 400, 1, 2)[:, None].astype(np.float32)
    origins, forecast, band = replayed(values)
    truth = values[target_steps(origins)]
    covered = ((band.lower <= truth) & (truth <= band.upper)).mean()
    assert 0.77 < covered < 0.83
    assert Errors.of(forecast, values, origins, band=band).metrics()["coverage"] == pytest.approx(covered)


def test_no_interval_depends_on_a_reading_from_its_origin_on(noise):
    origins, _, band = replayed(100 + noise)
    noise[700:] += 50
    changed = replayed(100 + noise)[2]
    np.testing.assert_array_equal(changed.upper[origins <= 700], band.upper[origins <= 700])
    assert (changed.upper[origins == 701] != band.upper[origins == 701]).any()


def test_a_sensor_with_no_held_out_readings_has_no_interval(noise):
    noise[:400, 0] = np.nan
    lower = replayed(100 + noise)[2].lower
    assert np.isnan(lower[:, :, 0]).all()
    assert np.isfinite(lower[:, :, 1:]).all()


def test_a_sensor_that_fell_silent_long_ago_spoils_no_interval():
    values = np.random.default_rng(0).normal(100, 2, (3600, 2)).astype(np.float32)
    values[600:3000, 0] = np.nan

    def flat(origins):
        return np.full((len(origins), HORIZON, 2), 100, np.float32)

    origins = np.arange(3010, 3580)
    below, above = Intervals.fit(values, np.arange(100, 2989), flat, 0.8).reach(
        values, origins, flat(origins)
    )
    np.testing.assert_allclose([below.mean(axis=(0, 1)), above.mean(axis=(0, 1))], 2 * 1.2816, rtol=0.15)


@pytest.mark.parametrize("days", [25, 50, 100, 200, 1400])
def test_long_hourly_series_are_calibrated_around_the_clock_and_the_week(days):
    origins = thinned(np.arange(24 * days), 200)
    assert 120 <= len(origins) <= 200
    assert len(set(origins % 24)) >= 12
    assert len(set(origins // 24 % 7)) == 7
