import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from fleet_core.errors import InputError
from fleet_core.roads.geometry import Projection, distances_along, great_circle_m
from fleet_core.roads.network import Mode, build_roads
from fleet_core.roads.osm import read_roads
from fleet_core.roads.paths import costs_between, search, shortest_path
from fleet_core.roads.snapping import EdgeIndex
from tests.town import BLOCK_M, at, write_osm, write_town

W, B, C = Mode.WALK, Mode.BIKE, Mode.CAR


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return read_roads(write_town(tmp_path_factory.mktemp("town")))


def blocks(roads, start, end):
    ends = [int(great_circle_m(roads.junctions, at(*place)).argmin()) for place in (start, end)]
    path = shortest_path(roads, roads.length_m, *ends)
    assert distances_along(roads.line(path))[-1] == pytest.approx(roads.length_m[path].sum())
    return pytest.approx(roads.length_m[path].sum() / BLOCK_M, rel=1e-3)


def test_a_quarter_of_a_meridian_is_ten_thousand_kilometres():
    assert great_circle_m((0, 30), (90, 0)) == pytest.approx(10_007_557, abs=1)


def test_the_projection_keeps_lengths_across_the_date_line():
    points = np.array([[-16.8, 179.99], [-16.81, -179.98]])
    projection = Projection.around(points)
    xy = projection.to_metres(points)
    assert np.hypot(*(xy[0] - xy[1])) == pytest.approx(great_circle_m(*points), rel=1e-4)
    np.testing.assert_allclose(projection.to_degrees(xy), points)


def test_each_mode_keeps_to_its_own_streets(town):
    walk, car = town.for_mode(W), town.for_mode(C)
    assert blocks(car, (1, 2), (1, 3)) == 1 and blocks(car, (1, 3), (1, 2)) == 3
    assert blocks(walk, (1, 3), (1, 2)) == 1
    assert blocks(walk, (2, 2), (3, 3)) == 2**0.5 and blocks(car, (2, 2), (3, 3)) == 2
    assert blocks(car, (8, 0), (8, 1)) == 3


def test_the_largest_part_leaves_out_the_island(town):
    assert 303 in town.way and 303 not in town.largest_part().way
    assert len(town.largest_part().junctions) == 81


@pytest.mark.parametrize(
    ("tags", "forward", "backward"),
    [
        ({"oneway": "-1"}, W, W | B | C),
        ({"junction": "roundabout"}, W | B | C, W),
        ({"oneway": "yes", "oneway:bicycle": "no"}, W | B | C, W | B),
        ({"highway": "motorway"}, C, 0),
        ({"access": "private", "foot": "yes"}, W, W),
        ({"highway": "footway", "access": "yes"}, W, W),
        ({"highway": "footway", "bicycle": "designated"}, W | B, W | B),
        ({"vehicle": "no", "motorcar": "yes"}, W | C, W | C),
    ],
)
def test_tags_decide_who_goes_which_way(tmp_path, tags, forward, backward):
    nodes = {1: (at(0, 0), {}), 2: (at(0, 1), {})}
    roads = read_roads(write_osm(tmp_path / "a.osm", nodes, {1: ([1, 2], {"highway": "tertiary"} | tags)}))
    assert (roads.modes[roads.forward].sum(), roads.modes[~roads.forward].sum()) == (forward, backward)


def test_a_bollard_stops_cars_and_a_missing_node_cuts_the_way(tmp_path):
    nodes = {i: (at(0, i), {"barrier": "bollard"} if i == 2 else {}) for i in (1, 2, 3, 5, 6)}
    ways = {1: ([1, 2, 3, 4, 5, 6], {"highway": "residential", "maxspeed": "20 mph"})}
    roads = read_roads(write_osm(tmp_path / "a.osm", nodes, ways))
    found = sorted(zip(roads.length_m.round().tolist(), roads.modes.tolist(), strict=True))
    assert found == [(250, W | B | C)] * 2 + [(500, W | B)] * 2
    assert roads.speed_kmh == pytest.approx(32.187, abs=1e-3)


@pytest.mark.parametrize("text", ["", "<osm version='0.6'><node", "<osm version='0.6'></osm>", "<html/>"])
@pytest.mark.parametrize("name", ["map.osm", "map.osm.pbf", "map.txt"])
def test_a_broken_map_is_refused_by_name(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name):
        read_roads(tmp_path / name)


@given(st.integers(0, 2**32))
def test_searches_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    tail, head = np.divmod(rng.choice(900, 90, replace=False), 30)
    roads = build_roads(rng.random((30, 2)), tail, head, length_m=(length := rng.uniform(1, 9, 90)))
    truth = dijkstra(csr_array((length, (tail, head)), shape=(30, 30)), limit=15)
    np.testing.assert_allclose(search(roads, roads.length_m, 3, limit=15).cost, truth[3])
    tree = search(roads, roads.length_m, 3, limit=15, backward=True)
    np.testing.assert_allclose(tree.cost, truth[:, 3])
    for junction in np.flatnonzero(np.isfinite(tree.cost)):
        assert roads.length_m[tree.path(junction)].sum() == pytest.approx(truth[junction, 3])


def test_snapping_finds_what_a_dense_sampling_finds():
    rng = np.random.default_rng(0)
    roads = build_roads(at(0, 0) + rng.random((20, 2)) / 50, *rng.integers(20, size=(2, 40)))
    points = at(0, 0) + rng.uniform(-0.2, 1.2, (30, 2)) / 50
    share = np.linspace(0, 1, 2001)[:, None, None]
    samples = roads.junctions[roads.tail] * (1 - share) + roads.junctions[roads.head] * share
    snaps = EdgeIndex(roads).snap(points, 300, most=3)
    for i, point in enumerate(points):
        nearest = np.sort(great_circle_m(samples, point).min(axis=0))[:3]
        np.testing.assert_allclose(
            snaps.distance_m[slice(*snaps.first[i : i + 2])], nearest[nearest < 300], atol=1
        )
    places = [roads.shape(edge, 0, end)[-1] for edge, end in zip(snaps.edge, snaps.fraction, strict=True)]
    np.testing.assert_allclose(places, snaps.position, atol=1e-6)


def test_going_back_along_a_one_way_street_means_round_the_block(town):
    car = town.for_mode(C)
    snaps = EdgeIndex(car).snap([at(1, 2.25), at(1, 2.75), (0, 0), (np.nan, 0)], 20)
    assert snaps.first.tolist() == [0, 1, 2, 2, 2]
    places = snaps.edge, snaps.fraction
    table = costs_between(car, car.length_m, places, places, 5000) / BLOCK_M
    np.testing.assert_allclose(table, [[0, 0.5], [3.5, 0]], atol=2e-3)


def test_a_maps_name_may_have_capitals_and_dots(tmp_path, town):
    assert len(read_roads(write_town(tmp_path).rename(tmp_path / "Town.v1.2.OSM")).head) == len(town.head)
