"""One scoring path for every matcher: the share of length that a matched route and the true one have in common."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trip
from fleet_core.arrays import Doubles, Indices

BANDS_KM = (0.0, 3.0, 5.0, 7.0, np.inf)

Match = Callable[[Trip], Indices]


@dataclass(frozen=True)
class Overlap:
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall) if self.recall else 0.0


def overlap(streets: Streets, matched: Indices, true: Indices) -> Overlap:
    """Edges are directed, and one that is driven twice counts twice."""
    length_m = streets.roads.length_m
    edges, place = np.unique(np.concatenate([matched, true]), return_inverse=True)
    times = [np.bincount(part, minlength=len(edges)) for part in np.split(place, [len(matched)])]
    common = float(np.minimum(times[0], times[1]) @ length_m[edges])
    if not common:
        return Overlap(0.0, 0.0)
    return Overlap(common / float(length_m[matched].sum()), common / float(length_m[true].sum()))


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry a trip. Tables give means over trips."""

    routes: Sequence[Indices]
    values: Doubles  # (trips, 3) precision, recall and F1
    length_km: Doubles  # of the true route
    cpu_ms: float  # to match one trip

    def metrics(self) -> dict[str, float]:
        return _means(self.values) | {"inference_ms": self.cpu_ms}

    def by_length(self) -> dict[str, dict[str, float]]:
        table = {}
        for low, high in pairwise(BANDS_KM):
            label = f"over {low:g} km" if high == np.inf else f"{low:g} to {high:g} km"
            if (inside := (self.length_km >= low) & (self.length_km < high)).any():
                table[label] = _means(self.values[inside]) | {"trips": int(inside.sum())}
        return table


def score(streets: Streets, match: Match, trips: Sequence[Trip]) -> Scores:
    match(trips[0])  # loads graphs and kernels, which is no part of a trip's time
    began = time.thread_time()
    routes = [match(trip) for trip in trips]
    return scores_of(streets, routes, trips, (time.thread_time() - began) * 1000 / len(trips))


def scores_of(streets: Streets, routes: Sequence[Indices], trips: Sequence[Trip], cpu_ms: float) -> Scores:
    found = [overlap(streets, route, trip.truth.edges) for route, trip in zip(routes, trips, strict=True)]
    length_km = np.array([streets.roads.length_m[trip.truth.edges].sum() / 1000 for trip in trips])
    return Scores(routes, np.array([(one.precision, one.recall, one.f1) for one in found]), length_km, cpu_ms)


def joined(parts: Sequence[Scores]) -> Scores:
    """The scores of several sets of trips, one after another."""
    return Scores(
        [route for part in parts for route in part.routes],
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.length_km for part in parts]),
        float(np.average([part.cpu_ms for part in parts], weights=[len(part.routes) for part in parts])),
    )


def _means(values: Doubles) -> dict[str, float]:
    return dict(zip(("precision", "recall", "f1"), values.mean(axis=0).tolist(), strict=True))
