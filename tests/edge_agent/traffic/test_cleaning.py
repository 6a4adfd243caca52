import numpy as np
import pytest

from edge_agent.tasks.traffic.cleaning import clean


@pytest.fixture
def speeds():
    return np.random.default_rng(0).normal(60, 3, 1000).astype(np.float32)


def set_aside(column, step_s=300):
    return np.flatnonzero(np.isnan(clean(column[:, None], step_s, train_end=600).readings[0])).tolist()


def test_spikes_and_error_codes_are_set_aside_but_a_sudden_jam_is_not(speeds):
    speeds[[100, 700, 710, 720]] = 255, -1, np.inf, 200
    speeds[800] = 4
    speeds[900:910] = 9999
    assert set_aside(speeds) == [100, 700, 710, 720, *range(900, 910)]


def test_a_lasting_rise_is_believed_after_three_steps(speeds):
    speeds[700:] *= 3
    assert set_aside(speeds) == [700, 701, 702]


def test_a_detector_counts_as_stuck_after_three_hours(speeds):
    speeds[700:800] = 61
    assert set_aside(speeds) == list(range(736, 800))


def test_zero_flow_is_a_reading_all_night_but_not_for_days(flows):
    column = flows[:, 0]
    column[np.arange(720) % 24 < 9] = 0
    assert set_aside(column, 3600) == []
    column[648:] = 0
    assert set_aside(column, 3600) == list(range(672, 720))


def test_a_quantity_that_is_often_negative_keeps_its_sign(speeds):
    assert set_aside(np.sin(speeds)) == []


def test_the_level_is_fitted_on_the_training_part(speeds):
    speeds[600:] *= 1.5
    assert clean(speeds[:, None], 300, 600).level[0] == pytest.approx(np.quantile(speeds[:600], 0.9))


def test_a_sensor_that_starts_late_is_scaled_by_its_first_day(flows):
    flows[:500] = np.nan
    cleaned = clean(flows, 3600, train_end=432)
    assert cleaned.ready[0] == 524
    assert cleaned.level[0] == pytest.approx(np.quantile(flows[500:524, 0], 0.9))
