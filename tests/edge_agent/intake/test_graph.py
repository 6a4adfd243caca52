"""One road of four sensors, described in each form that a graph may take."""

import numpy as np
import pytest

from edge_agent.intake.graph import read_graph
from edge_agent.intake.settings import DataSettings
from fleet_core.errors import InputError

IDS = ["401", "402", "403", "404"]
METRES = np.array([0, 900.0, 2100, 2500])
DISTANCES = np.abs(METRES[:, None] - METRES)
# The kernel's width is the median distance to the farthest of up to eight neighbours.
EXPECTED = np.exp(-((DISTANCES / np.median([2500, 1600, 2100, 2500])) ** 2)) - np.eye(4)
MIXED = [2, 0, 3, 1]
SHUFFLED = DISTANCES[np.ix_(MIXED, MIXED)]
PAIRS = [(IDS[i], IDS[j], DISTANCES[i, j]) for i in MIXED for j in MIXED if i != j]

FORMS = {
    "distances": DISTANCES,
    "kilometres": DISTANCES / 1000,
    "weights": EXPECTED + np.eye(4),
    "header": [[IDS[i] for i in MIXED], *SHUFFLED],
    "labels": [
        ["", *(IDS[i] for i in MIXED)],
        *([IDS[i], *row] for i, row in zip(MIXED, SHUFFLED, strict=True)),
    ],
    "named corner": [["id", *IDS], *([IDS[i], *DISTANCES[i]] for i in MIXED)],
    "edges": [["from", "to", "cost"], *PAIRS, ["401", "999", 5]],
    "bare edges": PAIRS,
    "edges by place": [["from", "to", "distance"], *((int(a) - 401, int(b) - 401, d) for a, b, d in PAIRS)],
    "plane": [["site", "x", "y"], *([IDS[i], 7, METRES[i]] for i in MIXED)],
    "degrees": [
        ["n", "Longitude", "Latitude", "ID"],
        *([i, 13.4, 52 + METRES[i] / 111_195, IDS[i]] for i in MIXED * 2),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_closeness(save, form):
    np.testing.assert_allclose(read_graph(save(FORMS[form]), IDS), EXPECTED, atol=1e-5)


@pytest.mark.parametrize("header", ["", "source,target\n"])
def test_an_edge_list_of_names_links_only_those(save, header):
    graph = read_graph(save(header + "a,b\nb,c\n"), ["c", "b", "a", "d"])
    assert np.argwhere(graph).tolist() == [[1, 0], [2, 1]]


def test_zero_in_a_sparse_matrix_of_distances_is_no_link(save):
    chain = np.diag([300.0, 500, 400], 1)
    assert ((read_graph(save(chain + chain.T), IDS) > 0) == (chain + chain.T > 0)).all()


def test_short_distances_are_not_taken_for_weights(save):
    path = save(DISTANCES / 10_000)
    with pytest.raises(InputError, match=r"data\.graph_kind"):
        read_graph(path, IDS)
    np.testing.assert_allclose(
        read_graph(path, IDS, DataSettings(graph_kind="distances")), EXPECTED, atol=1e-5
    )


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (np.ones((5, 5)), "5 x 5, but the data has 4 sensors"),
        (np.ones((4, 6)), "4 rows of 6 columns"),
        (np.ones((5, 4)), "5 rows of 4 columns"),
        (np.eye(4, 5), "4 rows of 5 columns"),
        (-DISTANCES, "negative"),
        ("from,to,cost\n7,8,1\n", "Use the same ids"),
        ("id,lat,lon\n401,5800000,13\n", "line 2, column 2"),
        ("", "empty"),
    ],
)
def test_a_graph_that_does_not_fit_is_refused(save, content, said):
    with pytest.raises(InputError, match=f"graph.csv.*{said}"):
        read_graph(save(content, "graph.csv"), IDS)
