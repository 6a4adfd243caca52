"""The road network as whole lines, each street once, for drawing and naming."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from fleet_core.arrays import Doubles
from fleet_core.roads.network import Roads


class Stroke(NamedTuple):
    name: str
    road_class: int
    length_m: float
    line: Doubles


def strokes(roads: Roads) -> list[Stroke]:
    """Edges of one name and class, joined end to end."""
    tail, head, name, kind = (one.tolist() for one in (roads.tail, roads.head, roads.name, roads.road_class))
    leaving, arriving = defaultdict(list), defaultdict(list)
    drawn = np.flatnonzero(roads.forward | ~np.isin(roads.way, roads.way[roads.forward])).tolist()
    for edge in drawn:
        leaving[tail[edge], name[edge], kind[edge]].append(edge)
        arriving[head[edge], name[edge], kind[edge]].append(edge)
    left, found = set(drawn), []

    def follow(edge: int, ends: list[int], joined: dict[tuple[int, int, int], list[int]]) -> list[int]:
        chain = []
        while free := [one for one in joined.get((ends[edge], name[edge], kind[edge]), ()) if one in left]:
            left.remove(edge := free[0])
            chain.append(edge)
        return chain

    for edge in drawn:
        if edge in left:
            left.remove(edge)
            chain = np.array([*follow(edge, tail, arriving)[::-1], edge, *follow(edge, head, leaving)])
            length_m = float(roads.length_m[chain].sum())
            found.append(Stroke(roads.names[name[edge]], kind[edge], length_m, roads.line(chain)))
    return found
