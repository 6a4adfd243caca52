"""What an operator knows of a person, what the middle server knows of a trip, and the two put together."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from fleet_core.arrays import Doubles, Indices

Part = Literal["train", "validation", "test"]


@dataclass(frozen=True, eq=False)
class Trace:
    """Where a phone was placed, in order of time: at its serving tower, or by GPS."""

    time_s: Doubles  # (n,)
    xy: Doubles  # (n, 2) metres, in the map's projection

    def __len__(self) -> int:
        return len(self.time_s)

    def between(self, start_s: float, end_s: float) -> "Trace":
        rows = slice(np.searchsorted(self.time_s, start_s), np.searchsorted(self.time_s, end_s, "right"))
        return Trace(self.time_s[rows], self.xy[rows])


NO_TRACE = Trace(np.empty(0), np.empty((0, 2)))


@dataclass(frozen=True, eq=False)
class Route:
    edges: Indices  # of `Streets.roads`, each beginning where the last one ends
    entered_s: Doubles  # when each was entered


@dataclass(frozen=True, eq=False)
class Trip:
    """An operator fills `traces` with its own alone, and never holds `route`."""

    person: str
    name: str
    start_s: float
    end_s: float
    traces: Mapping[str, Trace] = field(default_factory=dict)  # by operator
    route: Route | None = None

    @property
    def truth(self) -> Route:
        if self.route is None:
            raise ValueError(f"trip {self.name} has no true route")
        return self.route

    @property
    def part(self) -> Part:
        return part_of(self.person)

    def seen_by(self, *operators: str) -> "Trip":
        return replace(self, traces={name: self.traces[name] for name in operators if name in self.traces})


def part_of(person: str) -> Part:
    """60, 15 and 25% of people, each with all their trips. Every party finds the same without being told."""
    share = int.from_bytes(hashlib.sha256(person.encode()).digest()[:4]) / 2**32
    return "train" if share < 0.6 else "validation" if share < 0.75 else "test"


def in_part(trips: Iterable[Trip], part: Part) -> list[Trip]:
    return [trip for trip in trips if trip.part == part]


def pooled(traces: Iterable[Trace]) -> Trace:
    """Several operators' records as one trace, which only a party that may read them all can make."""
    every: Sequence[Trace] = [NO_TRACE, *traces]
    times = np.concatenate([trace.time_s for trace in every])
    order = np.argsort(times, kind="stable")
    return Trace(times[order], np.concatenate([trace.xy for trace in every])[order])


def smoothed(trace: Trace, at_s: Doubles, width_s: float, weights: Doubles | float = 1.0) -> Doubles:
    """The records' mean (len(at_s), 2) under a Gaussian window. Far from any record, it is the nearest."""
    means = np.empty((len(at_s), 2))
    for first in range(0, len(at_s), 256):
        exponent = -0.5 * ((at_s[first : first + 256, None] - trace.time_s) / width_s) ** 2
        window = np.exp(np.maximum(exponent - exponent.max(axis=1, keepdims=True), -50)) * weights
        means[first : first + 256] = window @ trace.xy / window.sum(axis=1, keepdims=True)
    return means
