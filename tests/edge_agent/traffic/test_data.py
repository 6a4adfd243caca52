import numpy as np
import pytest

from edge_agent.tasks.traffic import HORIZON, Errors, Split
from edge_agent.tasks.traffic.baselines import last_value
from edge_agent.tasks.traffic.features import FEATURES, GAIN
from fleet_core.errors import InputError

MIX = np.random.default_rng(0).normal(0, 0.05, (FEATURES, HORIZON)).astype(np.float32)


def every_feature(batch):
    return batch["features"] @ MIX


def constant(change):
    return lambda batch: np.full((len(batch["sensor"]), HORIZON), change, np.float32)


@pytest.mark.parametrize("step_s", [300, 3600, 4 * 3600, 86_400])
@pytest.mark.parametrize("origin", [432, 505, 524, 600])
def test_nothing_at_or_after_an_origin_affects_its_forecast(prepare, series_of, flows, step_s, origin):
    rng = np.random.default_rng(1)
    flows[rng.random(flows.shape) < 0.1] = np.nan
    flows[:500, 1] = np.nan
    flows[595:, 2] = 70
    weather = rng.random((720, 2)).astype(np.float32)

    def forecast(steps, at):
        series = series_of(flows[:steps], step_s, outside=weather[:steps])
        return prepare(series, split=Split(432, 432, steps)).forecast(every_feature, np.array([at]))

    before, next_before = forecast(720, origin), forecast(720, origin + 1)
    np.testing.assert_array_equal(forecast(origin, origin), before)
    flows[origin:], weather[origin:] = rng.uniform(0, 900, flows[origin:].shape), 5
    np.testing.assert_array_equal(forecast(720, origin), before)
    assert not np.array_equal(forecast(720, origin + 1), next_before)


def test_training_examples_ignore_the_later_parts(prepare, series_of, flows):
    before = prepare(series_of(flows)).sample(5000, np.random.default_rng(0))
    flows[432:] *= 0.5
    np.testing.assert_equal(prepare(series_of(flows)).sample(5000, np.random.default_rng(0)), before)


def test_a_target_is_not_among_its_own_features(prepare, series_of):
    noise = np.random.default_rng(0).uniform(50, 60, 6000)
    batch = prepare(series_of(noise)).sample(20_000, np.random.default_rng(0))
    fit = np.column_stack([batch["features"], np.ones(20_000)]).astype(float)
    left = batch["change"] - fit @ np.linalg.lstsq(fit, batch["change"], rcond=1e-6)[0]
    assert left.std(axis=0).min() > 0.95 * GAIN * noise.std() / 59


def test_no_change_is_the_last_value(prepare, series_of, flows):
    data = prepare(series_of(flows))
    origins = data.split.test
    np.testing.assert_allclose(
        data.forecast(constant(0), origins), last_value(data.series, origins), rtol=1e-6
    )


def test_targets_are_the_coming_changes_and_missing_ones_carry_no_weight(prepare, series_of):
    ramp = np.arange(100.0, 200)
    ramp[23] = np.nan
    data = prepare(series_of(ramp), split=Split(24, 100, 100))
    batch = data.sample(1, np.random.default_rng(0))
    assert (data.examples, batch["weight"].tolist()) == (1, [[1] * 11 + [0]])
    forecast = data.forecast(lambda _: batch["change"], np.array([12]))
    np.testing.assert_allclose(forecast[0, :11, 0], ramp[12:23], rtol=1e-6)


def test_the_unit_does_not_matter(prepare, series_of, flows):
    origins = np.array([600, 720])
    small, large = (prepare(series_of(flows * unit)).forecast(every_feature, origins) for unit in (2**-12, 1))
    np.testing.assert_allclose(small * 2**12, large, rtol=1e-4)


@pytest.mark.parametrize("predict", [every_feature, constant(-100), constant(np.nan), constant(np.inf)])
def test_forecasts_are_finite_and_not_negative_whatever_is_broken(prepare, series_of, flows, predict):
    flows[:, 0], flows[:500, 1], flows[550:, 2], flows[:, 3], flows[650, 4] = np.nan, np.nan, np.nan, 0, -1
    forecast = prepare(series_of(flows)).forecast(predict, np.arange(721))
    assert forecast.shape == (721, HORIZON, 6)
    assert np.isfinite(forecast).all() and forecast.min() >= 0


def test_a_device_without_readings_trains_on_nothing_and_has_no_score(prepare, series_of):
    data = prepare(series_of(np.full((100, 2), np.nan)))
    batch = data.sample(4, np.random.default_rng(0))
    assert (data.examples, batch["weight"].sum(), data.score(every_feature, 10)) == (0, 0, None)
    assert all(np.isfinite(array).all() for array in batch.values())


def test_the_score_is_the_validation_error_against_uncleaned_readings(prepare, series_of, flows):
    flows[450, 0], flows[460:480, 1] = 50_000, np.nan
    data = prepare(series_of(flows))
    origins = data.split.validation
    score = data.score(every_feature, 10**6)
    model, baseline = data.forecast(every_feature, origins), last_value(data.series, origins)
    assert score.error == pytest.approx(Errors.of(model, flows, origins).mae, rel=1e-5)
    assert score.baseline_error == pytest.approx(Errors.of(baseline, flows, origins).mae, rel=1e-5)
    assert data.score(every_feature, 20) == data.score(every_feature, 20) != score


@pytest.mark.parametrize("change", [np.nan, -np.inf])
def test_a_broken_model_scores_infinity(prepare, series_of, flows, change):
    assert prepare(series_of(flows)).score(constant(change), 50).error == np.inf


def test_the_last_value_is_served_where_it_beat_the_model(prepare, series_of):
    data = prepare(series_of(np.arange(1000.0, 1200)[:, None] * [1, 1]))
    right = data.sample(1, np.random.default_rng(0))["change"]

    def flawed(batch):
        change = np.repeat(right, len(batch["sensor"]), axis=0)
        change[:, 0] *= -1
        change[batch["sensor"] == 1] *= -1
        return change

    forecast = data.forecast(flawed, np.array([200]), data.calibrate(flawed))[0]
    np.testing.assert_allclose(forecast.T, [[1199, *range(1201, 1212)], [1199] * 12], atol=0.01)


@pytest.mark.parametrize("isolated", [True, False])
def test_only_isolated_examples_ignore_the_other_sensors(prepare, series_of, flows, isolated):
    def first_sensor():
        data = prepare(series_of(flows), np.ones((6, 6), np.float32), isolated=isolated)
        batch = data.sample(200, np.random.default_rng(0))
        return np.hstack([batch[name] for name in ("features", "change", "weight")])[batch["sensor"] == 0]

    before = first_sensor()
    flows[:, 1:] = 3 * flows[::-1, 1:]
    assert np.array_equal(first_sensor(), before) == isolated


def test_each_subject_gives_at_most_its_share(prepare, series_of, flows):
    flows[:, 2] = np.nan
    data = prepare(series_of(flows), isolated=True)
    for each, given in ((5, 5), (1000, 409)):
        sensors = data.sample_subjects(each, np.random.default_rng(0))["sensor"]
        assert np.bincount(sensors).tolist() == [given, given, 0, given, given, given]
    with pytest.raises(ValueError, match="isolated"):
        prepare(series_of(flows)).sample_subjects(5, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("keywords", "fix"),
    [
        ({"room": 5}, "at least 6 sensors"),
        ({"features": 3}, "export it again"),
        ({"graph": np.eye(2)}, "one row"),
    ],
)
def test_a_model_or_graph_that_does_not_fit_is_refused(prepare, series_of, flows, keywords, fix):
    with pytest.raises(InputError, match=fix):
        prepare(series_of(flows), **keywords)


@pytest.mark.parametrize("origin", [-1, 721])
def test_an_origin_outside_the_series_is_refused(prepare, series_of, flows, origin):
    with pytest.raises(ValueError, match="0 to 720"):
        prepare(series_of(flows)).forecast(every_feature, np.array([origin]))


def test_a_value_beside_reaches_its_own_sensor_one_step_later(prepare, series_of, flows):
    speeds = np.random.default_rng(0).uniform(50, 60, (*flows.shape, 1)).astype(np.float32)

    def forecast():
        return prepare(series_of(flows, beside=speeds)).forecast(every_feature, np.arange(590, 602))

    before = forecast()
    speeds[600, 2] = 10
    assert np.argwhere((forecast() != before).any(axis=1)).tolist() == [[11, 2]]
