"""Shares a network's sensors among simulated devices, as a road authority would: by district."""

import heapq

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from fleet_core.arrays import Floats, Indices
from fleet_core.errors import InputError

_LINKS = 8  # a graph made from distances joins nearly all pairs; only the closest are roads


def split_sensors(sensors: int, devices: int, graph: Floats | None) -> list[Indices]:
    """Each device's columns, in order. Sizes differ by at most one, and districts follow the graph.

    `graph` (sensors, sensors) holds closeness weights. Without one, neighbouring columns go together.
    """
    if devices < 1:
        raise InputError(f"there must be at least one device, not {devices}; raise --devices")
    if devices > sensors:
        raise InputError(
            f"there are more devices ({devices}) than sensors ({sensors}); use --devices {sensors} or fewer"
        )
    if graph is None:
        return np.array_split(np.arange(sensors), devices)
    if graph.shape != (sensors, sensors):
        raise InputError(
            f"the graph has shape {graph.shape} but there are {sensors} sensors; "
            "give one row and one column for each sensor"
        )
    return sorted(_bisect(_roads(graph), np.arange(sensors), devices), key=lambda district: district[0])


def _roads(graph: Floats) -> csr_array:
    """Each sensor's closest links, in both directions."""
    closeness = np.where(np.isfinite(graph) & (graph > 0), graph, 0)
    np.fill_diagonal(closeness, 0)
    if len(graph) > _LINKS:
        closeness[closeness < np.partition(closeness, -_LINKS, axis=1)[:, [-_LINKS]]] = 0
    links = csr_array(closeness)
    return links.maximum(links.T)


def _bisect(links: csr_array, members: Indices, devices: int) -> list[Indices]:
    """Cut `members` in two, and each side again, until every device has a district."""
    if devices in (1, len(members)):
        return np.split(members, devices)
    first = devices // 2
    size = len(members) * first // devices
    sides = [_grow(links, start, size) for start in _far_ends(links)]
    side = min(sides, key=lambda taken: _damage(links, taken))
    rest = np.setdiff1d(np.arange(len(members)), side)
    return _bisect(links[side][:, side], members[side], first) + _bisect(
        links[rest][:, rest], members[rest], devices - first
    )


def _far_ends(links: csr_array) -> list[int]:
    """Two sensors at opposite ends of the largest connected part, and one in the smallest."""
    _, part = connected_components(links, directed=False)
    sizes = np.bincount(part)
    ends = [int(np.argmax(part == sizes.argmax()))]
    for _ in range(2):
        hops = dijkstra(links, unweighted=True, indices=ends[-1])
        ends.append(int(np.argmax(np.where(np.isfinite(hops), hops, -1))))
    return sorted({*ends[1:], int(np.argmax(part == sizes.argmin()))})


def _grow(links: csr_array, start: int, size: int) -> Indices:
    """`size` sensors, adding each time the one with the largest share of its links already inside."""
    bounds, targets, weights = links.indptr.tolist(), links.indices.tolist(), links.data.tolist()
    total = links.sum(axis=1).tolist()
    inside = [0.0] * len(total)
    taken: set[int] = set()
    # Unlinked sensors wait at the back, for when a connected part runs out.
    queue = [(-1.0, start), *((0.0, sensor) for sensor in range(len(total)))]
    while len(taken) < size:
        _, sensor = heapq.heappop(queue)
        if sensor in taken:
            continue
        taken.add(sensor)
        for link in range(bounds[sensor], bounds[sensor + 1]):
            other = targets[link]
            if other not in taken:
                inside[other] += weights[link]
                heapq.heappush(queue, (-inside[other] / total[other], other))
    return np.array(sorted(taken), np.int64)


def _damage(links: csr_array, side: Indices) -> tuple[int, float]:
    """How many pieces a cut leaves, then the weight of the links that it cuts."""
    inside = np.isin(np.arange(links.shape[0]), side)
    edges = links.tocoo()
    kept = inside[edges.row] == inside[edges.col]
    rest = csr_array((edges.data[kept], (edges.row[kept], edges.col[kept])), shape=links.shape)
    return connected_components(rest, directed=False)[0], float(edges.data[~kept].sum())
