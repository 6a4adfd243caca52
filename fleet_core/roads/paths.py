"""Shortest paths by Dijkstra's method. `cost` is one non-negative number an edge, such as `roads.length_m`.

These searches run over junctions, so they know nothing of banned turns.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fleet_core.arrays import Doubles, Indices
from fleet_core.kernels.jit import kernel, readable
from fleet_core.roads.heap import drop_least, push
from fleet_core.roads.network import Roads


@dataclass(frozen=True)
class Tree:
    """The cheapest paths from some junctions, or to them if `backward`."""

    roads: Roads
    backward: bool
    cost: Doubles  # (J,) inf past the limit
    via: Indices  # (J,) the edge by which the search came; -1 at a source

    def path(self, junction: int) -> Indices:
        """The edges between a junction that was reached and its source, in the order of travel."""
        edges, toward = [], self.roads.head if self.backward else self.roads.tail
        while (edge := self.via[junction]) >= 0:
            edges.append(edge)
            junction = toward[edge]
        return np.array(edges if self.backward else edges[::-1], np.int64)


def search(
    roads: Roads,
    cost: Doubles,
    sources: ArrayLike,
    spent: ArrayLike = 0.0,
    *,
    limit: float = np.inf,
    backward: bool = False,
    target: int = -1,
) -> Tree:
    """To every junction within the limit. Each source starts having `spent` something.

    With a `target` it ends there, and only paths no dearer than the target's are final.
    """
    starts = readable(np.asarray(sources), np.int64)
    if len(cost) != len(roads.head) or ((starts < 0) | (starts >= len(roads.junctions))).any():
        raise ValueError("the costs or the sources are not of this network")
    first, edges = roads.incoming if backward else (roads.first_edge, roads.outgoing)
    best, via = np.full(len(roads.junctions), np.inf), np.full(len(roads.junctions), -1)
    costs = readable(cost, np.float64), readable(np.broadcast_to(spent, starts.shape), np.float64)
    ends = roads.tail if backward else roads.head
    _dijkstra(first, edges, ends, *costs, starts, float(limit), int(target), best, via)
    return Tree(roads, backward, best, via)


def shortest_path(
    roads: Roads, cost: Doubles, source: int, target: int, limit: float = np.inf
) -> Indices | None:
    """The edges from one junction to another, or None if there is no way within the limit."""
    tree = search(roads, cost, source, limit=limit, target=target)
    return tree.path(target) if np.isfinite(tree.cost[target]) else None


def cost_table(roads: Roads, cost: Doubles, sources: Indices, targets: Indices, limit: float) -> Doubles:
    """(sources, targets) between junctions; inf past the limit."""
    distinct, which = np.unique(sources, return_inverse=True)
    rows = [search(roads, cost, source, limit=limit).cost[targets] for source in distinct]
    return np.array(rows).reshape(len(distinct), len(targets))[which]


def costs_between(
    roads: Roads, cost: Doubles, start: tuple[Indices, Doubles], end: tuple[Indices, Doubles], limit: float
) -> Doubles:
    """(starts, ends) between places on edges, each given as (edges, fractions); inf past the limit."""
    (edges, at), (to_edges, to) = start, end
    between = cost_table(roads, cost, roads.head[edges], roads.tail[to_edges], limit)
    total = ((1 - at) * cost[edges])[:, None] + between + to * cost[to_edges]
    ahead = (edges[:, None] == to_edges) & (at[:, None] <= to)
    total = np.where(ahead, (to - at[:, None]) * cost[to_edges], total)
    return np.where(total <= limit, total, np.inf)


@kernel
def _dijkstra(
    first: Indices,
    edges: Indices,
    ends: Indices,
    cost: Doubles,
    spent: Doubles,
    sources: Indices,
    limit: float,
    target: int,
    best: Doubles,
    via: Indices,
) -> None:
    room = len(edges) + len(sources) + 1
    keys, items, size = np.empty(room), np.empty(room, np.int64), 0
    for i in range(len(sources)):
        if spent[i] <= limit and spent[i] < best[sources[i]]:
            best[sources[i]] = spent[i]
            size = push(keys, items, size, spent[i], sources[i])
    while size:
        so_far, junction = keys[0], items[0]
        size = drop_least(keys, items, size)
        if junction == target:
            return
        if so_far > best[junction]:
            continue
        for i in range(first[junction], first[junction + 1]):
            edge = edges[i]
            total = so_far + max(cost[edge], 0.0)  # a negative cost would overrun the heap
            if total <= limit and total < best[ends[edge]]:
                best[ends[edge]], via[ends[edge]] = total, edge
                size = push(keys, items, size, total, ends[edge])
