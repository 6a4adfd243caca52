"""The hidden Markov matcher, after Newson and Krumm (2009), and the search for its settings.

Emissions are Gaussian with heavy tails. A transition's odds fall exponentially with the time and the turns
of the best path, so a slow detour needs more evidence than a fast road.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from edge_agent.tasks.map_matching.lattice import Sightings, best_route, build_lattice
from edge_agent.tasks.map_matching.scoring import overlap
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Route, Trace, Trip, pooled, smoothed
from fleet_core.arrays import Indices

BEAM = 8.0


@dataclass(frozen=True)
class HmmSettings:
    error_m: float = 150.0  # the standard deviation of a sighting
    per_km: float = 10.0  # the cost of a kilometre at 40 km/h, in nats
    bend: float = 0.7  # of a right angle
    haste: float = 1.0  # 1 weighs roads by time, 0 by length
    knee: float = 3.0
    ends: float = 3.0  # how much more the first and last sightings count; else routes shrink
    smooth_s: float = 10.0  # 0 takes positions as they are
    every_s: float = 15.0  # records closer in time are merged


GPS = HmmSettings(error_m=20.0, per_km=8.0, bend=0.5, ends=1.0, smooth_s=0.0, every_s=0.0)
EXACT = HmmSettings(error_m=4.0, per_km=10.0, bend=0.1, haste=0.0, ends=1.0, smooth_s=0.0, every_s=0.0)


class Hmm:
    def __init__(self, streets: Streets, settings: HmmSettings) -> None:
        self.streets, self.settings = streets, settings
        self._costs = streets.costs(settings.per_km, settings.bend, settings.haste)

    def __call__(self, trip: Trip) -> Indices:
        """With two operators this pools their records, which the federation exists to avoid."""
        return self.route(pooled(trip.traces.values())).edges

    def route(self, trace: Trace) -> Route:
        settings, times, xy = self.settings, trace.time_s, trace.xy
        if settings.every_s:
            bins = np.round((times - times[0]) / settings.every_s)
            first = np.unique(bins, return_index=True)[1]
            counts = np.diff(first, append=len(times))
            times, xy = np.add.reduceat(times, first) / counts, np.add.reduceat(xy, first) / counts[:, None]
        if settings.smooth_s:
            xy = smoothed(trace, times, settings.smooth_s)
        precision = np.full(len(times), settings.error_m**-2.0)
        precision[[0, -1]] *= settings.ends
        seen = Sightings(np.ascontiguousarray(xy), precision, float(settings.knee))
        edges, slots = best_route(build_lattice(self.streets, self._costs, seen, BEAM))
        return Route(edges, times[np.maximum(slots - 1, 0)])


def tune_hmm(streets: Streets, trips: Sequence[Trip], start: HmmSettings, sweeps: int = 3) -> HmmSettings:
    """The settings with the best mean F1 on these trips, which must not be test trips."""

    def mean_f1(settings: HmmSettings) -> float:
        hmm = Hmm(streets, settings)
        return float(np.mean([overlap(streets, hmm(trip), trip.truth.edges).f1 for trip in trips]))

    names = [field.name for field in fields(start) if getattr(start, field.name)]
    best = climb(
        lambda values: mean_f1(replace(start, **values)), {n: getattr(start, n) for n in names}, sweeps
    )
    return replace(start, **best)


def climb(
    score: Callable[[dict[str, float]], float], start: dict[str, float], sweeps: int
) -> dict[str, float]:
    """Scales one value at a time for as long as the score rises, by a smaller factor in each sweep."""
    best, highest, factor = start, score(start), 2.0
    for _ in range(sweeps):
        for name in start:
            for step in (factor, 1 / factor):
                moved = False
                while (found := score(trial := best | {name: best[name] * step})) > highest + 1e-4:
                    best, highest, moved = trial, found, True
                if moved:
                    break
        factor = math.sqrt(factor)
    return best
