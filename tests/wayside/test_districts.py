import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from fleet_core.errors import InputError
from wayside.simulation.traffic.districts import split_sensors


def pieces(districts, graph):
    return sum(connected_components(graph[np.ix_(own, own)], directed=False)[0] for own in districts)


@given(st.integers(1, 40), st.floats(0, 1), st.sampled_from([0, 0.05, 1]))
def test_every_sensor_goes_to_one_device_and_sizes_are_balanced(sensors, share, density):
    devices = max(1, round(share * sensors))
    rng = np.random.default_rng(sensors)
    graph = (rng.random((sensors, sensors)) * (rng.random((sensors, sensors)) < density)).astype(np.float32)
    districts = split_sensors(sensors, devices, graph)
    sizes = [len(own) for own in districts]
    assert sorted(np.concatenate(districts)) == list(range(sensors))
    assert len(sizes) == devices and min(sizes) >= max(1, max(sizes) - 1)
    np.testing.assert_equal(split_sensors(sensors, devices, graph), districts)


@pytest.mark.parametrize("devices", [2, 7, 100])
def test_a_shuffled_one_way_road_is_cut_into_stretches(devices):
    road = np.random.default_rng(0).permutation(2000)
    graph = np.zeros((2000, 2000), np.float32)
    graph[road[:-1], road[1:]] = 1
    assert pieces(split_sensors(2000, devices, graph), graph) == devices


def test_separate_towns_go_to_separate_devices():
    town = np.arange(30) % 3
    districts = split_sensors(30, 3, (town[:, None] == town).astype(np.float32))
    assert [set(town[own]) for own in districts] == [{0}, {1}, {2}]


def test_a_real_network_gives_connected_districts(real_data):
    graph = np.loadtxt(real_data / "los_loop/los_adj.csv", delimiter=",", dtype=np.float32)
    assert pieces(split_sensors(207, 8, graph), graph) <= 8 + pieces([np.arange(207)], graph)


def test_without_a_graph_neighbouring_columns_go_together():
    assert [own.tolist() for own in split_sensors(5, 2, None)] == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("devices", "graph", "fix"),
    [(6, None, "5 or fewer"), (0, None, "at least one"), (2, np.eye(4), "one row")],
)
def test_an_impossible_split_is_refused_with_the_fix(devices, graph, fix):
    with pytest.raises(InputError, match=fix):
        split_sensors(5, devices, graph)
