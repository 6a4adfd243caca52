"""A* over edges, so that turns can be banned, with speeds that change while the car is under way."""

from typing import NamedTuple

import numpy as np

from fleet_core.arrays import Doubles, Indices
from fleet_core.kernels.jit import inlined, kernel
from fleet_core.roads.heap import drop_least, push

WEEK_HOURS = 168
U_TURN_S = 30.0


class Graph(NamedTuple):
    first_edge: Indices
    tail: Indices
    head: Indices
    length_m: Doubles
    speed_ms: Doubles  # when nothing better is known
    junction_s: Doubles  # (E,) lost at the edge's end
    xy: Doubles  # (J, 2) metres
    first_ban: Indices  # (E + 1,)
    banned: Indices  # the edges that may not follow


class Speeds(NamedTuple):
    """Metres a second, NaN where unknown. A forecast comes before a usual speed, and that before the free one."""

    usual_row: Indices  # (E,) -1 for none
    usual: Doubles  # (rows, WEEK_HOURS) from Monday at midnight, local time
    sensor: Indices  # (E,) -1 for none
    forecast: Doubles  # (sensors, steps)
    begins: Doubles  # (sensors,) Unix seconds
    step_s: Doubles  # (sensors,)

    @classmethod
    def unknown(cls, edges: int) -> "Speeds":
        none = np.full(edges, -1)
        return cls(none, np.empty((0, WEEK_HOURS)), none, np.empty((0, 1)), np.empty(0), np.empty(0))


@inlined
def _cross(graph: Graph, speeds: Speeds, edge: int, metres: float, now: float, monday: float) -> float:
    """When these metres of the edge are behind. Speed changes on the way, so leaving later never arrives sooner."""
    row, sensor = speeds.usual_row[edge], speeds.sensor[edge]
    while True:
        speed, until = graph.speed_ms[edge], np.inf
        if row >= 0:
            hour = (now - monday) // 3600
            until = monday + (hour + 1) * 3600
            if speeds.usual[row, int(hour) % WEEK_HOURS] > 0:
                speed = speeds.usual[row, int(hour) % WEEK_HOURS]
        if sensor >= 0:
            step = max((now - speeds.begins[sensor]) // speeds.step_s[sensor], -1.0)
            if step < speeds.forecast.shape[1]:
                until = min(until, speeds.begins[sensor] + (step + 1) * speeds.step_s[sensor])
                if step >= 0 and speeds.forecast[sensor, int(step)] > 0:
                    speed = speeds.forecast[sensor, int(step)]
        if metres <= speed * (until - now):
            return float(now + metres / speed)
        metres, now = metres - speed * (until - now), until


@kernel
def find_route(
    graph: Graph,
    speeds: Speeds,
    dislike: Doubles,
    start_edges: Indices,
    start_at: Doubles,
    end_edges: Indices,
    end_at: Doubles,
    goal: Doubles,
    top_ms: float,
    depart: float,
    monday: float,
    via: Indices,
) -> tuple[int, int, float]:
    """Least time, with each edge's time counted `dislike` (at least 1) times.

    Returns which of the ends was reached (-1 if none), the edge before it (-1 if it is a start's own) and the
    arrival. `via` gets each edge's predecessor.
    """
    edges = len(graph.head)
    cost, clock, done = np.full(edges, np.inf), np.full(edges, np.inf), np.full(edges, 0)
    keys, items, size = np.empty(4 * edges + 64), np.empty(4 * edges + 64, np.int64), 0
    best, reached, before, arrive = np.inf, -1, -1, 0.0
    edge, so_far, now = -1, 0.0, depart  # the starts are the successors of no edge
    while True:
        first, beyond = 0, len(start_edges)
        if edge >= 0:
            first, beyond = graph.first_edge[graph.head[edge]], graph.first_edge[graph.head[edge] + 1]
        for i in range(first, beyond):
            onto, at, enter = i, 0.0, now
            if edge < 0:
                onto, at = start_edges[i], start_at[i]
            else:
                for ban in range(graph.first_ban[edge], graph.first_ban[edge + 1]):
                    if graph.banned[ban] == onto:
                        enter = np.inf
                if speeds.usual_row[edge] < 0:  # measured speeds include the junction
                    enter += graph.junction_s[edge]
                if graph.head[onto] == graph.tail[edge]:
                    enter += U_TURN_S
            if enter == np.inf:
                continue
            for end in range(-1, len(end_edges)):  # -1 is the edge's own end
                to = 1.0 if end < 0 else end_at[end]
                if (end >= 0 and end_edges[end] != onto) or to < at or (end < 0 and done[onto]):
                    continue
                then = _cross(graph, speeds, onto, (to - at) * graph.length_m[onto], enter, monday)
                total = so_far + (then - now) * dislike[onto]
                if end >= 0 and total < best:
                    best, reached, before, arrive = total, end, edge, then
                elif end < 0 and total < cost[onto] and size < len(keys):
                    cost[onto], clock[onto], via[onto] = total, then, edge
                    east, north = (
                        graph.xy[graph.head[onto], 0] - goal[0],
                        graph.xy[graph.head[onto], 1] - goal[1],
                    )
                    size = push(keys, items, size, total + np.sqrt(east**2 + north**2) / top_ms, onto)
        while size and done[items[0]]:
            size = drop_least(keys, items, size)
        if not size or keys[0] >= best:
            return reached, before, arrive
        edge = items[0]
        so_far, now, done[edge] = cost[edge], clock[edge], 1
