import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from edge_agent.tasks.map_matching.hmm import GPS, Hmm, climb
from edge_agent.tasks.map_matching.lattice import Sightings, build_lattice
from edge_agent.tasks.map_matching.maps import read_streets
from edge_agent.tasks.map_matching.scoring import overlap
from edge_agent.tasks.map_matching.search import consensus
from edge_agent.tasks.map_matching.trips import Trace
from tests.town import at, node_id, write_town


def trace_of(streets, *places):
    return Trace(60.0 * np.arange(len(places)), streets.roads.projection.to_metres([at(*p) for p in places]))


def corners(streets, edges):
    grid = {at(row, column): (row, column) for row in range(9) for column in range(9)}
    junctions = np.r_[streets.roads.tail[edges[0]], streets.roads.head[edges]]
    return [grid[tuple(streets.roads.junctions[junction].round(7))] for junction in junctions]


def edges_through(streets, *places):
    by_ends = {tuple(corners(streets, [edge])): edge for edge in range(len(streets.roads.head))}
    return np.array([by_ends[places[i], places[i + 1]] for i in range(len(places) - 1)])


@pytest.mark.parametrize("seed", range(5))
def test_the_lattice_finds_the_cost_that_textbook_viterbi_does(streets, seed):
    rng, graph, roads = np.random.default_rng(seed), streets.graph, streets.roads
    xy = np.cumsum(rng.normal(0, 220, (6, 2)), axis=0).clip(-750, 750)
    precision = rng.uniform(0.5, 2, 6) / 60**2 * [1, 1, 0, 1, 1, 1]
    costs = streets.costs(per_km=6.0, bend=0.8)
    turns = costs.edge[graph.turn_to] + costs.bend * graph.bend
    between = dijkstra(csr_array((turns, (graph.turn_from, graph.turn_to)), shape=(len(roads.head),) * 2))
    tail, head = (roads.projection.to_metres(roads.junctions[end]) for end in (roads.tail, roads.head))
    along = (((xy[:, None] - tail) * (head - tail)).sum(-1) / ((head - tail) ** 2).sum(-1)).clip(0, 1)
    misfit = 0.5 * precision[:, None] * ((tail + along[..., None] * (head - tail) - xy[:, None]) ** 2).sum(-1)
    best = misfit[0] + (1 - along[0]) * costs.edge
    for step in range(1, 6):
        best = (best[:, None] + between).min(axis=0) + misfit[step]
    expected = (best - (1 - along[-1]) * costs.edge).min()
    assert build_lattice(streets, costs, Sightings(xy, precision), 60.0).totals[0] == pytest.approx(expected)


def test_sparse_fixes_give_the_whole_route(streets):
    edges = Hmm(streets, GPS).route(trace_of(streets, (2, 0.1), (2.04, 2.6), (4.9, 3.03))).edges
    assert corners(streets, edges) == [(2, 0), (2, 1), (2, 2), (2, 3), (3, 3), (4, 3), (5, 3)]


def test_a_one_way_street_is_never_driven_backwards(streets):
    path = corners(streets, Hmm(streets, GPS).route(trace_of(streets, (1.4, 6), (1, 4.5), (1.4, 2))).edges)
    assert not any(a[0] == b[0] == 1 and b[1] < a[1] for a, b in zip(path, path[1:], strict=False))  # noqa: RUF007
    assert path[0][1] == 6 and path[-1][1] == 2


def test_a_banned_turn_is_driven_around(tmp_path):
    members = [("way", 102, "from"), ("node", node_id(2, 3), "via"), ("way", 203, "to")]
    streets = read_streets(
        write_town(tmp_path, [(members, {"type": "restriction", "restriction": "no_left_turn"})])
    )
    edges = Hmm(streets, GPS).route(trace_of(streets, (2, 2.3), (2.7, 3))).edges
    assert streets.is_connected(edges) and corners(streets, edges) != [(2, 2), (2, 3), (3, 3)]


def test_overlap_counts_directed_length(streets):
    true = edges_through(streets, (2, 0), (2, 1), (2, 2), (2, 3), (2, 4))
    found = overlap(streets, edges_through(streets, (2, 1), (2, 2), (2, 1)), true)
    assert (found.precision, found.recall, found.f1) == pytest.approx((1 / 2, 1 / 4, 1 / 3), abs=1e-3)
    assert overlap(streets, true[:0], true).f1 == 0


def test_the_consensus_takes_the_majority_at_each_fork(streets):
    first = {"high": [(2, 0), (3, 0), (3, 1)], "low": [(2, 0), (2, 1), (3, 1)]}
    second = {"high": [(4, 1), (4, 2)], "low": [(3, 2), (4, 2)]}
    drawn = [("high", "low")] * 2 + [("low", "high")] * 2 + [("high", "high")]
    routes = [edges_through(streets, *first[a], *second[b]) for a, b in drawn]
    assert corners(streets, consensus(routes, streets.roads.length_m)) == first["high"] + second["high"]


def test_climbing_finds_the_top_of_a_hill():
    found = climb(
        lambda v: -(np.log(v["a"] / 8) ** 2) - np.log(v["b"] / 0.35) ** 2, {"a": 1, "b": 1}, sweeps=2
    )
    assert found == pytest.approx({"a": 8, "b": 0.35}, rel=0.05)
