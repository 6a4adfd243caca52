import numpy as np
import pytest

from edge_agent.intake.graph import read_graph
from edge_agent.intake.reader import read_series
from edge_agent.intake.settings import DataSettings
from wayside.simulation.city import write_city


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_city(tmp_path_factory.mktemp("city"), seed=0)


@pytest.fixture(scope="module")
def series(files):
    return read_series([files[0]], DataSettings())


def test_the_files_are_read_like_any_users(files, series):
    assert (series.values.shape, series.step_s, series.dated) == ((21 * 288, 56), 300, True)
    graph = read_graph(files[1], series.sensors)
    assert graph[0, 1] > graph[0, 2] > graph[0, 3] == 0


def test_the_seed_decides_the_city(files, tmp_path):
    assert write_city(tmp_path, seed=0)[0].read_bytes() == files[0].read_bytes()
    assert write_city(tmp_path, seed=1)[0].read_bytes() != files[0].read_bytes()


def test_working_days_have_a_morning_rush_and_weekends_none(series):
    speeds = np.nanmean(series.values.reshape(3, 7, 24, -1), axis=(0, 3))
    assert speeds[:5, 8].max() < 0.85 * min(speeds[5:, 8].min(), speeds[:, 3].min())


def test_queues_spread_upstream(series):
    slow = series.values.reshape(-1, 4, 14) < 50
    starts, clear = slow[1:] & ~slow[:-1], ~slow[:-1, :, 1:-1]
    upstream, downstream = slow[:-1, :, :-2], slow[:-1, :, 2:]
    behind_a_queue = starts[..., 1:-1][clear & downstream & ~upstream].mean()
    ahead_of_a_queue = starts[..., 1:-1][clear & upstream & ~downstream].mean()
    assert behind_a_queue > 5 * ahead_of_a_queue


def test_detectors_have_gaps_and_spikes_and_one_sticks(series):
    assert 0.001 < np.isnan(series.values).mean() < 0.02
    assert (series.values > 200).any()
    assert ((np.diff(series.values, axis=0) == 0).sum(axis=0) > 350).sum() == 1
