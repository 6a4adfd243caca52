"""A route and a time of day as the model's inputs. They hold nothing of how fast it was driven."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge_agent.intake.settings import DAY_S
from fleet_core.arrays import Doubles, Floats, Indices
from fleet_core.roads.geometry import METRES_PER_DEGREE, Projection, distances_along
from fleet_core.roads.network import RESIDENTIAL, ROAD_CLASSES, Roads

if TYPE_CHECKING:
    from edge_agent.tasks.map_matching.hmm import Hmm
    from edge_agent.tasks.map_matching.streets import Streets

CLASSES = ROAD_CLASSES[: RESIDENTIAL + 2]
KINDS = (*CLASSES, "unmapped", "distance", "main junctions", "minor junctions", "turns", "start")
UNMAPPED, DISTANCE, MAIN, MINOR, TURNS, START = range(len(CLASSES), len(KINDS))
# First guesses, which the model scales: seconds a metre for the first two, and then seconds each.
FIRST_S = np.array([1.0] * len(CLASSES) + [0.1, 0.01, 3.0, 1.0, 4.0, 15.0])

SIDE = 10  # cells each way. The grid wraps around, so it needs no map and no city's bounds
HOURS_APART = 1.5
BUMPS = 16  # in a day
THIN_M = 120.0
STRAY = (0.7, 2.5)  # how a matched route's length may compare with its trace's


@dataclass(frozen=True, eq=False)
class Route:
    amounts: Doubles  # (kinds,) first guesses at the seconds spent on each
    areas: Doubles  # (SIDE²,) the share of it around each cell's corner
    length_m: float


def streets_at(path: str) -> "Streets":
    file = Path(path)
    return _streets(file, file.stat().st_mtime_ns if file.exists() else 0)


@lru_cache(maxsize=1)
def _streets(path: Path, _changed: int) -> "Streets":
    from edge_agent.tasks.map_matching.maps import read_streets

    return read_streets(path)


@lru_cache(maxsize=1)
def _matcher(streets: "Streets") -> "Hmm":
    from edge_agent.tasks.map_matching.hmm import GPS, Hmm

    return Hmm(streets, GPS)


def thinned(degrees: Doubles) -> Doubles:
    """Without the fixes that pile up at a stop, whose jitter would lengthen the route with the time it took."""
    keep = np.unique(distances_along(degrees) // THIN_M, return_index=True)[1]
    return degrees[np.r_[keep[: max(len(keep) - 1, 1)], -1]]


def on_cells(line: Doubles, cell_m: float) -> Route:
    """With no map, from the line (n, 2) itself."""
    along = distances_along(line)
    at = np.linspace(0, along[-1], min(int(along[-1] // (2 * THIN_M)), 10_000) + 2)
    even = np.column_stack([np.interp(at, along, axis) for axis in Projection(*line[0]).to_metres(line).T])
    heading = np.arctan2(*np.diff(even, axis=0).T)
    counts = np.zeros(len(KINDS))
    counts[[UNMAPPED, TURNS, START]] = along[-1], (1 - np.cos(np.diff(heading))).sum(), 1
    areas = areas_of(Projection(*line[0]).to_degrees(even), cell_m).mean(axis=0)
    return Route(counts * FIRST_S, areas, float(along[-1]))


def on_streets(streets: "Streets", line: Doubles, cell_m: float, stray: bool = False) -> Route | None:
    """None if the line is off the map, or unless it may `stray`, if no route fits it."""
    from edge_agent.tasks.map_matching.trips import Trace

    roads, xy = streets.roads, streets.roads.projection.to_metres(line)
    if not streets.covers(xy[:: max(len(xy) // 8, 1)]).all() or not streets.covers(xy[-1:]).all():
        return None
    edges = _matcher(streets).route(Trace(np.arange(len(xy), dtype=np.float64), xy)).edges
    length_m = roads.length_m[edges]
    if not stray and not STRAY[0] < length_m.sum() / max(distances_along(line)[-1], 1) < STRAY[1]:
        return None
    turns = streets.graph.first_turn[edges[:-1]] + edges[1:] - roads.first_edge[roads.head[edges[:-1]]]
    amounts = edge_amounts(roads, edges).sum(axis=0)
    amounts[[TURNS, START]] = FIRST_S[[TURNS, START]] * (streets.graph.bend[turns].clip(max=2).sum(), 1)
    areas = np.average(areas_of(middles(roads, edges), cell_m), axis=0, weights=length_m + 1e-6)
    return Route(amounts, areas, float(length_m.sum()))


def edge_amounts(roads: Roads, edges: Indices) -> Doubles:
    """(edges, kinds), each with the junction at its end."""
    counts, rows, kind = np.zeros((len(edges), len(KINDS))), np.arange(len(edges)), roads.road_class[edges]
    counts[rows, np.minimum(kind, len(CLASSES) - 1)] = roads.free_time_s[edges]
    counts[:, DISTANCE] = roads.length_m[edges]
    ends, entries = roads.head[edges], roads.incoming[0]
    meeting = (entries[ends + 1] - entries[ends] > 1) & (kind > 0)
    counts[rows, np.where(kind < RESIDENTIAL, MAIN, MINOR)] = meeting
    return np.asarray(counts * FIRST_S)


def middles(roads: Roads, edges: Indices) -> Doubles:
    return np.asarray(roads.points[(roads.first_point[edges] + roads.first_point[edges + 1] - 1) // 2])


def areas_of(degrees: Doubles, cell_m: float) -> Doubles:
    """(n, SIDE²): each point is spread over its cell's corners, so that neighbouring roads share their state."""
    band = np.cos(np.radians(10 * np.round(degrees[:, :1] / 10)))
    place = degrees * np.column_stack([np.ones_like(band), band]) * METRES_PER_DEGREE / cell_m
    apart = np.abs((place[:, :, None] - np.arange(SIDE) + SIDE / 2) % SIDE - SIDE / 2)
    north, east = np.maximum(1 - apart, 0).transpose(1, 0, 2)
    return np.asarray((north[:, :, None] * east[:, None, :]).reshape(len(degrees), -1))


def hours_of(local_s: Doubles) -> Doubles:
    """0 to 24 on weekdays, and 24 to 48 at weekends."""
    return np.asarray(local_s % DAY_S / 3600 + 24 * ((local_s // DAY_S + 3) % 7 >= 5))


def clock_of(hours: Doubles) -> Floats:
    """(n, 2 * BUMPS): smooth bumps over a weekday, and over a day of the weekend."""
    apart = (hours[:, None] - HOURS_APART * np.arange(BUMPS) + 12) % 24 - 12
    bumps = np.exp(-0.5 * (apart / (0.6 * HOURS_APART)) ** 2)
    bumps /= bumps.sum(axis=1, keepdims=True)
    weekend = hours[:, None] >= 24
    return np.concatenate([bumps * ~weekend, bumps * weekend], axis=1, dtype=np.float32)
