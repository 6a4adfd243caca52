"""A real street map with invented traffic: signals, slow streets, hot spots, rush hours and bad days."""

from dataclasses import dataclass

import numpy as np

from edge_agent.intake.settings import DAY_S
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError
from fleet_core.roads.network import RESIDENTIAL, Mode, Roads
from fleet_core.roads.paths import shortest_path
from wayside.simulation.travellers.motion import STEP_M

HOT_SPOTS, HOT_SPOT_M = 6, 1200.0
STREET_SPREAD, DAY_SPREAD = 0.15, 0.2  # on a log scale
SIGNALLED = 0.35  # of the junctions on main roads
RUSH = {False: ((8.0, 1.1, 1.0), (12.5, 2.5, 0.35), (18.0, 1.4, 1.15)), True: ((14.0, 3.5, 0.35),)}
LEAST_JUNCTIONS = 20


@dataclass(frozen=True, eq=False)
class Course:
    """A route, as points STEP_M apart."""

    xy: Doubles
    free: Doubles  # m/s, on an empty road
    jam: Doubles  # by how much the rush hour stretches time here
    corner: Doubles  # the speed that the bend allows
    signals: Indices  # the points at which they stand
    crossings: Indices  # and the other junctions


class City:
    def __init__(self, roads: Roads, rng: np.random.Generator) -> None:
        self.projection = roads.projection
        self.networks = {mode: _Network(roads, mode, rng) for mode in Mode}
        self.places = self.networks[Mode.CAR].xy
        self._spots = self.places[rng.integers(len(self.places), size=HOT_SPOTS)]
        self._days = rng.lognormal(0, DAY_SPREAD, 366)

    def rush(self, local_s: float) -> float:
        """0 at night, and about 1 at a weekday's peak."""
        day, hour = int(local_s // DAY_S), local_s % DAY_S / 3600
        peaks = RUSH[(day + 3) % 7 >= 5]
        level = sum(height * np.exp(-0.5 * ((hour - at) / width) ** 2) for at, width, height in peaks)
        return float(level * self._days[day % len(self._days)])

    def course(self, mode: Mode, ends: Doubles, main_roads: bool, rng: np.random.Generator) -> Course | None:
        network = self.networks[mode]
        roads = network.roads
        source, target = (int(np.abs(network.xy - end).sum(axis=1).argmin()) for end in ends)
        cost = roads.free_time_s if mode == Mode.CAR else roads.length_m
        cost = cost * rng.uniform(0.7, 1.3, len(cost)) * (1 + main_roads * (roads.road_class >= RESIDENTIAL))
        edges = shortest_path(roads, cost, source, target)
        if edges is None or roads.length_m[edges].sum() < 40 * STEP_M:
            return None
        line = self.projection.to_metres(roads.line(edges))
        along = np.r_[0, np.cumsum(np.hypot(*np.diff(line, axis=0).T))]
        at = np.arange(0, along[-1], STEP_M)
        xy = np.column_stack([np.interp(at, along, axis) for axis in line.T])
        reached = np.cumsum(roads.length_m[edges]) * along[-1] / roads.length_m[edges].sum()
        edge = edges[np.searchsorted(reached, at).clip(max=len(edges) - 1)]

        heading = np.unwrap(np.arctan2(*np.gradient(xy, axis=0).T))
        bend = np.abs(np.gradient(np.convolve(np.pad(heading, 2, "edge"), np.ones(5) / 5, "valid"))) / STEP_M
        heat = np.exp(-0.5 * ((xy[:, None] - self._spots) ** 2).sum(axis=2) / HOT_SPOT_M**2).sum(axis=1)
        junction, signalled = (
            (reached[:-1] // STEP_M).astype(np.int64),
            network.signalled[roads.head[edges[:-1]]],
        )
        inside = junction < len(at)
        return Course(
            xy,
            free=roads.speed_kmh[edge] / 3.6 * network.quality[edge],
            jam=np.where(roads.road_class[edge] < RESIDENTIAL, 0.7, 0.25) * (0.6 + 1.5 * heat),
            corner=np.sqrt(1.8 / (bend + 1e-4)),
            signals=junction[signalled & inside],
            crossings=junction[~signalled & inside],
        )


class _Network:
    def __init__(self, whole: Roads, mode: Mode, rng: np.random.Generator) -> None:
        self.roads = roads = whole.for_mode(mode).largest_part()
        if len(roads.junctions) < LEAST_JUNCTIONS:
            raise InputError("the map has too few connected streets to travel on. Give a larger extract")
        self.xy = whole.projection.to_metres(roads.junctions)
        street = np.unique(roads.way, return_inverse=True)[1]
        self.quality = rng.lognormal(0, STREET_SPREAD, street.max() + 1)[street]
        main = (roads.road_class > 0) & (roads.road_class < RESIDENTIAL)
        on_main = np.bincount(roads.head[main], minlength=len(self.xy)) > 0
        meeting = np.bincount(roads.head, minlength=len(self.xy)) >= 2
        self.signalled = on_main & meeting & (rng.random(len(self.xy)) < SIGNALLED)
