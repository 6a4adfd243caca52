"""Reads the layout of the SparseTaxi data set (Li, Huang, Kerber, Zhang and Guibas 2013).

Its coordinates are kilometres in a projection that it does not state, so they are laid out around latitude
and longitude 0. Lengths are right, and places on the globe are not.
"""

from pathlib import Path

import numpy as np

from edge_agent.intake.files import open_sources
from edge_agent.tasks.map_matching.folder import files_named
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trace
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError
from fleet_core.roads.geometry import Projection
from fleet_core.roads.network import Roads, build_roads

_PLANE = Projection(0.0, 0.0)


def read_map(folder: Path) -> Roads:
    """From vertexMap.txt (node, OpenStreetMap id, x, y) and adjacentList.txt (a count, then from, to, length)."""
    vertices, edges = files_named(folder, "vertexmap"), files_named(folder, "adjacentlist")
    if not vertices or not edges:
        raise InputError(
            f"{folder}: no vertexMap.txt and adjacentList.txt in it. Give the file of roads itself"
        )
    nodes, links = _rows(vertices[0], _numbers(vertices[0]), 4), _rows(edges[0], _numbers(edges[0])[1:], 3)
    nodes = nodes[np.argsort(nodes[:, 0])]
    if not np.isin(links[:, :2], nodes[:, 0]).all():
        raise InputError(f"{edges[0]}: it names a node that {vertices[0].name} lacks. Give files of one map")
    ends = np.unique(np.searchsorted(nodes[:, 0], links[:, :2]), axis=0)
    return build_roads(_PLANE.to_degrees(nodes[:, 2:] * 1000), *ends[ends[:, 0] != ends[:, 1]].T)


def read_traces(streets: Streets, path: Path) -> list[Trace]:
    """From a count, then for each trace `id car n` and n rows of `time x y`. Matched routes look the same."""
    rows, traces = _rows(path, _numbers(path)[1:], 3), []
    # Some published counts are wrong, so a trace's first row is told by its whole numbers.
    headings = np.flatnonzero((rows % 1 == 0).all(axis=1))
    if not len(headings) or headings[0] or (np.diff(headings, append=len(rows)) < 2).any():
        raise InputError(f"{path}: each trace needs a row `id car n`, and then its points. Mend the file")
    for block in np.split(rows, headings[1:]):
        points = block[1:]
        points = points[np.argsort(points[:, 0], kind="stable")]
        xy = streets.roads.projection.to_metres(_PLANE.to_degrees(points[:, 1:] * 1000))
        traces.append(Trace(points[:, 0].copy(), xy))
    return traces


def _numbers(path: Path) -> Doubles:
    try:
        numbers = np.array(next(open_sources([path])).data.decode("utf-8-sig").split(), np.float64)
    except ValueError as error:
        raise InputError(f"{path}: it should hold only numbers ({str(error)[:80]}). Mend it") from None
    if not np.isfinite(numbers).all():
        raise InputError(f"{path}: it holds a number that is not finite. Mend it")
    return numbers


def _rows(path: Path, numbers: Doubles, width: int) -> Doubles:
    if not len(numbers) or len(numbers) % width:
        raise InputError(f"{path}: its rows should have {width} numbers each. Download the file again")
    return numbers.reshape(-1, width)
