"""What a sensor usually reads at a step, judged by like steps on other days."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from edge_agent.tasks.traffic.scoring import HORIZON, LAGS
from fleet_core.arrays import Doubles, Floats, Indices


@dataclass(frozen=True)
class Peers:
    """Steps in groups, such as "08:15 on a working day".

    A step's peers are the newest readings of its group that every window forecasting the step has already
    seen. Early training steps have few of those, so they make up the number from later training days. No step
    is its own peer.
    """

    order: Indices  # all steps, by group and then by time
    bounds: Indices  # where each group starts in `order`, and where the last one ends

    @classmethod
    def of(cls, group: Indices) -> "Peers":
        order = np.argsort(group, kind="stable")
        return cls(order, np.concatenate([[0], np.flatnonzero(np.diff(group[order])) + 1, [len(order)]]))

    def quantiles(self, readings: Floats, most: int, train_end: int, shares: tuple[float, ...]) -> Floats:
        """(shares, steps), over at most `most` peers; NaN with none. `readings` may stop early."""
        out = np.empty((len(shares), len(self.order)), np.float32)
        _quantiles(readings, self.order, self.bounds, most, train_end, np.array(shares), out)
        return out

    def median(self, readings: Floats, most: int, train_end: int) -> Floats:
        """(steps,)."""
        return self.quantiles(readings, most, train_end, (0.5,)).ravel()


@njit(cache=True, nogil=True)
def _quantiles(
    readings: Floats, order: Indices, bounds: Indices, most: int, train_end: int, shares: Doubles, out: Floats
) -> None:
    known_steps = np.empty(len(order), np.int64)
    peers = np.empty(most, np.float32)
    for group in range(len(bounds) - 1):
        members = order[bounds[group] : bounds[group + 1]]
        known = 0
        for step in members:
            if step < len(readings) and not np.isnan(readings[step]):
                known_steps[known] = step
                known += 1
        earlier = 0
        for step in members:
            while earlier < known and known_steps[earlier] <= step - HORIZON:
                earlier += 1
            count = 0
            for position in range(max(0, earlier - most), known):
                source = known_steps[position]
                if count == most or (position >= earlier and source >= train_end):
                    break
                if position < earlier or source >= step + LAGS + HORIZON:
                    _insert(peers, count, readings[source])
                    count += 1
            for index in range(len(shares)):
                out[index, step] = _quantile(peers, count, shares[index])


@njit(cache=True, nogil=True, inline="always")
def _insert(ordered: Floats, count: int, value: float) -> None:
    # Minima and maxima in place of a search: its branches could not be predicted.
    for index in range(count):
        ordered[index], value = min(ordered[index], value), max(ordered[index], value)
    ordered[count] = value


@njit(cache=True, nogil=True, inline="always")
def _quantile(ordered: Floats, count: int, share: float) -> float:
    if count == 0:
        return np.nan
    position = share * (count - 1)
    below = int(position)
    above = min(below + 1, count - 1)
    return float(ordered[below] + (position - below) * (ordered[above] - ordered[below]))
