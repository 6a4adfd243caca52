import numpy as np
import pytest

from edge_agent.tasks.traffic.clock import Clock, shared_features
from edge_agent.tasks.traffic.features import GAIN, LAYOUT, Features
from edge_agent.tasks.traffic.neighbours import leading_sensors
from edge_agent.tasks.traffic.peers import Peers
from edge_agent.tasks.traffic.scoring import LAGS
from edge_agent.tasks.traffic.tracks import Track, build_tracks


@pytest.mark.parametrize("slots", [5, 24])
def test_peer_quantiles_match_a_plain_search(slots):
    rng = np.random.default_rng(0)
    readings = np.where(rng.random(200) < 0.3, np.nan, rng.random(200)).astype(np.float32)
    found = Peers.of(np.arange(212) % slots).quantiles(readings, 4, 100, (0.2, 0.5))
    for step in range(212):
        like = [other for other in range(step % slots, 200, slots) if not np.isnan(readings[other])]
        earlier = [other for other in like if other <= step - 12][-4:]
        peers = (earlier + [other for other in like if step + 24 <= other < 100])[:4]
        expected = np.quantile(readings[peers], [0.2, 0.5]) if peers else np.nan
        np.testing.assert_allclose(found[:, step], expected, rtol=1e-5)


def test_rows_hold_what_the_layout_says(series_of, flows):
    flows[300:305, 1] = np.nan
    series, readings = series_of(flows[:, :3]), np.ascontiguousarray(flows.T[:3] / 500)
    tracks = build_tracks(readings, Clock.of(series), 432)
    training = tracks[:, :, LAGS : LAGS + 432]
    whose = [1, *leading_sensors(training[:, Track.READING], training[:, Track.USUAL], None)[1]]
    expected = []
    for span in LAYOUT:
        cells = tracks[whose[span.whose], span.track, LAGS + 308 + np.array(span.offsets)]
        cells = GAIN * (cells - readings[1, 307]) if span.relative else cells
        expected.extend(cells * (whose[span.whose] >= 0))
    row = Features(series, readings, None, 432, isolated=False).rows(np.array([1]), np.array([308]))[0]
    np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-5)
    assert row[LAGS : 2 * LAGS].tolist() == [0] * 4 + [1] * 5 + [0] * 3


def test_a_long_gap_is_filled_with_the_usual_day(series_of):
    day = np.tile(np.linspace(0.1, 1, 24, dtype=np.float32), 30)
    readings = np.where(np.arange(720) < 600, day, np.nan)[None]
    filled = build_tracks(readings, Clock.of(series_of(day)), 432)[0, Track.READING, LAGS:]
    np.testing.assert_allclose(filled[600:720], day[600:], atol=1e-6)


@pytest.mark.parametrize(("weekend_share", "days_back"), [(0.5, 6), (1.0, 1)])
def test_weekends_are_kept_apart_only_where_they_differ(series_of, weekend_share, days_back):
    days = np.arange(24 * 42) // 24
    wander = 1 + 0.002 * days + np.random.default_rng(0).normal(0, 0.05, len(days))
    readings = (wander * np.where(days % 7 >= 5, weekend_share, 1)).astype(np.float32)
    latest = build_tracks(readings[None], Clock.of(series_of(readings)), 600)[0, Track.LATEST, LAGS:]
    saturday_noon = 24 * 33 + 12
    assert latest[saturday_noon] == readings[saturday_noon - 24 * days_back]


def test_the_sensor_that_runs_ahead_is_found_without_a_graph():
    filled = np.random.default_rng(0).normal(1, 0.1, (4, 500)).astype(np.float32)
    filled[0], filled[3] = np.roll(filled[2], 4), 1
    assert leading_sensors(filled, np.ones_like(filled), None)[0].tolist() == [2, 1, -1, -1]


def test_the_graph_decides_between_equally_telling_sensors():
    filled = np.random.default_rng(0).normal(1, 0.1, (3, 500)).astype(np.float32)
    filled[2] = filled[1]
    for closest in (1, 2):
        graph = np.zeros((3, 3), np.float32)
        graph[0, closest] = 0.5
        assert leading_sensors(filled, np.ones_like(filled), graph)[0, 0] == closest


def test_exactly_the_windows_that_span_a_jump_are_marked(series_of, flows):
    steady = series_of(flows)
    jumping = series_of(flows, times=steady.times + np.timedelta64(7, "D") * (np.arange(720) >= 240))
    plain, marked = (shared_features(series, Clock.of(series), 432) for series in (steady, jumping))
    assert np.flatnonzero((plain != marked).any(axis=1)).tolist() == list(range(229, 252))


def test_an_absurd_outside_value_does_not_drown_the_signal(series_of):
    rain = np.random.default_rng(0).random((4000, 1)).astype(np.float32)
    rain[[5, 3000, 3001], 0] = 9831, 0, 1
    series = series_of(np.ones(4000), outside=rain)
    features = shared_features(series, Clock.of(series), 2400)
    assert features[3002, -8] - features[3001, -8] > 1


def test_every_outside_signal_reaches_the_model_in_a_way_of_its_own(series_of):
    flags = np.tile(np.eye(17, 16, dtype=np.float32), (20, 1))  # each in turn, then none
    series = series_of(np.ones(len(flags)), outside=flags)
    slots = shared_features(series, Clock.of(series), 200)[1:18, -8:]
    apart = np.abs(slots[:, None] - slots).max(axis=2)
    assert apart[~np.eye(17, dtype=bool)].min() > 0.05
