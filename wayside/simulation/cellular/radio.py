"""Where an operator's towers stand, and which of them serves a passing phone.

`python -m hwtests.studies.cellular` derives the constants from real traces and tower lists.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from edge_agent.tasks.map_matching.streets import Streets
from fleet_core.arrays import Doubles, Indices

TICK_S = 5
GAPS_S = (5, 10, 20, 40, 90)  # between a phone's records
GAP_SHARES = (0.874, 0.04, 0.036, 0.029, 0.021)
IN_REACH = 64  # towers; the nearest
LOSS_DB = 35.0  # for ten times the distance, as usual in cities
SETBACK_M = 60.0  # from the road
WAVES = 3


@dataclass(frozen=True)
class Radio:
    spacing_m: float = 125.0  # the median distance from a tower to the next
    near_m: float = 231.0  # closer than this the signal hardly grows, because antennas point outwards
    shadow_db: float = 6.7  # what buildings do to a tower's signal: fixed in space, the same for everyone
    shadow_m: float = 150.0  # the distance over which that changes
    fading_db: float = 3.0  # drawn anew for each record; the cause of ping-pong
    hysteresis_db: float = 4.0  # by which a tower must beat the serving one


class Network:
    """One operator's towers. They are denser where roads are."""

    def __init__(self, streets: Streets, radio: Radio, rng: np.random.Generator) -> None:
        self.radio = radio
        self.towers = _place_towers(streets, radio.spacing_m, rng)  # (n, 2) metres
        self._tree = KDTree(self.towers)
        shapes = np.random.default_rng(rng.integers(1 << 63))
        self._waves = shapes.normal(size=(len(self.towers), WAVES, 3)) * [1, 1, 100]
        self._waves[..., :2] /= radio.shadow_m

    def serve(self, xy: Doubles, rng: np.random.Generator) -> Indices:
        """The serving tower at each of a phone's positions (n, 2), a tick apart."""
        radio = self.radio
        distance_m, towers = self._tree.query(xy, min(IN_REACH, len(self.towers)))
        waves = self._waves[towers]
        phases = waves[..., 0] * xy[:, None, :1] + waves[..., 1] * xy[:, None, 1:] + waves[..., 2]
        signal_db = radio.shadow_db * np.sqrt(2 / WAVES) * np.cos(phases.astype(np.float32)).sum(axis=-1)
        signal_db += radio.fading_db * rng.normal(size=towers.shape)
        signal_db -= LOSS_DB * np.log10(np.hypot(distance_m, radio.near_m))
        serving = np.full(len(xy) + 1, -1)
        for tick, (near, signal) in enumerate(zip(towers, signal_db, strict=True)):
            serving[tick + 1] = near[(signal + radio.hysteresis_db * (near == serving[tick])).argmax()]
        return serving[1:]


def recorded_ticks(count: int, rng: np.random.Generator) -> Indices:
    """Which of a trip's ticks leave a record. The first and the last do."""
    ticks = np.cumsum(rng.choice(GAPS_S, count, p=GAP_SHARES) // TICK_S)
    return np.asarray(np.r_[0, ticks[ticks < count - 1], count - 1])


def spacing_m(towers: Doubles) -> Doubles:
    """From each tower to the next."""
    return np.asarray(KDTree(towers).query(towers, 2)[0][:, 1])


def _place_towers(streets: Streets, wanted_m: float, rng: np.random.Generator) -> Doubles:
    roads = streets.roads
    most = max(8, int(roads.length_m.sum() / wanted_m))
    edges = rng.choice(len(roads.head), most, p=roads.length_m / roads.length_m.sum())
    junctions = roads.projection.to_metres(roads.junctions)
    tails, heads = junctions[roads.tail[edges]], junctions[roads.head[edges]]
    sites = tails + rng.random((most, 1)) * (heads - tails) + rng.normal(0, SETBACK_M, (most, 2))
    count = max(4, most // 8)
    for _ in range(4):
        count = int(np.clip(count * (np.median(spacing_m(sites[:count])) / wanted_m) ** 2, 4, most))
    return np.asarray(sites[:count])
