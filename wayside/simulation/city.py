"""A simulated city: detector speeds on four arterial roads, written as an operator's export.

Traffic follows the cell transmission model (Daganzo 1994), so queues form at bottlenecks and incidents and
spread upstream by themselves. Roads differ in when their rush hour comes and where their bottlenecks are.
"""

from pathlib import Path

import numpy as np

from fleet_core.arrays import Doubles

ROADS = ("north", "east", "south", "west")
SITES = 14  # on each road, numbered in the direction of travel
DAYS = 21
START = np.datetime64("2025-03-03T00:00")  # a Monday
STEP_MIN = 5

_DAY_STEPS = 24 * 60 // STEP_MIN
_STEPS = DAYS * _DAY_STEPS
_TICKS = 4  # in a step; a car at the free speed crosses one cell in a tick
# Flows are shares of an open road's capacity, and densities shares of the density at that flow.
_JAM_DENSITY = 4.0
_WAVE_SPEED = 1 / (_JAM_DENSITY - 1)
_INCIDENTS_PER_DAY = 3


def write_city(folder: Path, seed: int) -> tuple[Path, Path]:
    """Write the readings (km/h) and the graph into `folder`, and return their paths in that order."""
    rng = np.random.default_rng(seed)
    speeds = _measured(_relative_speeds(_demand(rng), _capacity(rng)), rng)
    names = [f"{road}-{site + 1:02d}" for road in ROADS for site in range(SITES)]
    times = np.datetime_as_string(START + np.arange(_STEPS) * np.timedelta64(STEP_MIN, "m"), unit="s")
    folder.mkdir(parents=True, exist_ok=True)
    readings, graph = folder / "simulated_speeds.csv", folder / "simulated_graph.csv"
    row = "%s" + ",%.1f" * len(names) + "\n"
    body = "".join(row % (time, *values) for time, values in zip(times, speeds.tolist(), strict=True))
    readings.write_text(",".join(["timestamp", *names]) + "\n" + body.replace("nan", ""), encoding="utf-8")
    links = "".join(f"{names[start]},{names[end]},{weight}\n" for start, end, weight in _links())
    graph.write_text("from,to,weight\n" + links, encoding="utf-8")
    return readings, graph


def _demand(rng: np.random.Generator) -> Doubles:
    """(steps, roads): the flow that wants to enter each road. Every other road leads out of town."""
    hour = (np.arange(_DAY_STEPS) * STEP_MIN / 60)[None, :, None]
    shape = (DAYS, 1, len(ROADS))

    def peak(at: float, hours: float) -> Doubles:
        height = rng.normal(1, 0.07, shape)
        return height * np.exp(-0.5 * ((hour - rng.normal(at, 0.2, shape)) / hours) ** 2)

    inbound = np.arange(len(ROADS)) % 2 == 0
    morning, evening = np.where(inbound, 0.72, 0.5), np.where(inbound, 0.45, 0.64)
    working = morning * peak(7.8, 1.3) + 0.42 * peak(12.5, 3.0) + evening * peak(17.6, 1.6)
    weekend = 0.62 * peak(14.0, 3.8)
    demand = 0.07 + np.where((np.arange(DAYS) % 7 < 5)[:, None, None], working, weekend)
    return demand.reshape(_STEPS, -1) * rng.normal(1, 0.04, (_STEPS, len(ROADS)))


def _capacity(rng: np.random.Generator) -> Doubles:
    """(steps, roads, sites): the most that can leave each cell, less at bottlenecks and in incidents."""
    capacity = np.ones((_STEPS, len(ROADS), SITES))
    for road in range(len(ROADS)):
        capacity[:, road, rng.integers(4, 7)] = rng.uniform(0.76, 0.8)
        capacity[:, road, rng.integers(SITES - 3, SITES)] = rng.uniform(0.66, 0.7)
    for _ in range(_INCIDENTS_PER_DAY * DAYS):
        start = rng.integers(DAYS) * _DAY_STEPS + int(rng.uniform(6, 20) / 24 * _DAY_STEPS)
        blocked = slice(start, start + rng.integers(5, 15))
        capacity[blocked, rng.integers(len(ROADS)), rng.integers(2, SITES)] = rng.uniform(0.2, 0.45)
    return capacity


def _relative_speeds(demand: Doubles, capacity: Doubles) -> Doubles:
    """(steps, sensors): speeds as shares of the free speed."""
    density = np.zeros((len(ROADS), SITES))
    flow = np.zeros((len(ROADS), SITES + 1))  # into each cell, and out of the last
    speeds = np.empty_like(capacity)
    for step in range(_STEPS):
        for _ in range(_TICKS):
            flow[:, 0] = demand[step]  # drivers who find no room take another route
            np.minimum(density, capacity[step], out=flow[:, 1:])
            np.minimum(flow[:, :-1], _WAVE_SPEED * (_JAM_DENSITY - density), out=flow[:, :-1])
            density += flow[:, :-1] - flow[:, 1:]
        speeds[step] = np.minimum(1 - 0.12 * density, (flow[:, 1:] + 0.1) / (density + 0.01))
    return speeds.reshape(_STEPS, -1)


def _measured(relative: Doubles, rng: np.random.Generator) -> Doubles:
    """Speeds in km/h as detectors give them: with noise, gaps, spikes, and one that sticks for a day."""
    sensors = relative.shape[1]
    free_kmh = np.repeat(rng.choice([80, 90, 100], len(ROADS)), SITES) + rng.normal(0, 3, sensors)
    speeds: Doubles = np.maximum(relative * free_kmh + rng.normal(0, 1.5, relative.shape), 2)
    speeds[rng.integers(_STEPS, size=20), rng.integers(sensors, size=20)] = 255
    speeds[rng.random(speeds.shape) < 0.002] = np.nan
    for start in rng.integers(_STEPS, size=12):
        speeds[start : start + rng.integers(6, 72), rng.integers(sensors)] = np.nan
    start, sensor = rng.integers(_DAY_STEPS, _STEPS // 2), rng.integers(sensors)
    speeds[start : start + _DAY_STEPS, sensor] = free_kmh[sensor]
    return speeds


def _links() -> list[tuple[int, int, float]]:
    """Each site to the next two on its road, and each inbound road's end to the outbound roads' starts."""
    along = [
        (road * SITES + site, road * SITES + site + hops, weight)
        for road in range(len(ROADS))
        for hops, weight in ((1, 0.9), (2, 0.5))
        for site in range(SITES - hops)
    ]
    inbound, outbound = range(0, len(ROADS), 2), range(1, len(ROADS), 2)
    return along + [((start + 1) * SITES - 1, end * SITES, 0.2) for start in inbound for end in outbound]
