"""What a sensor usually reads at a time of day, and gaps filled from that."""

import numpy as np
from numba import njit

from edge_agent.tasks.traffic.scoring import HORIZON, LAGS
from fleet_core.arrays import Floats, Indices


def usual_readings(
    readings: Floats, group: Indices, days: int, train_end: int, quantiles: tuple[float, ...], out: Floats
) -> None:
    """Write into `out` (quantiles, N, len(group)) quantiles of each step's peers; NaN where it has none.

    A step's peers are the newest `days` readings of the same `group` (say, 08:15 on a weekday) that every
    window forecasting the step has already seen. Early training steps have few of those, so they make up the
    number from later training days. No step is its own peer.
    """
    order = np.argsort(group, kind="stable")
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(group[order])) + 1, [len(order)]])
    _peer_quantiles(readings, order, bounds, days, train_end, np.array(quantiles), out)


@njit(cache=True, nogil=True)
def _peer_quantiles(
    readings: Floats, order: Indices, bounds: Indices, days: int, train_end: int, shares: Floats, out: Floats
) -> None:
    known_steps = np.empty(len(order), np.int64)
    peers = np.empty(days, np.float32)
    for sensor in range(len(readings)):
        row = readings[sensor]
        for group in range(len(bounds) - 1):
            members = order[bounds[group] : bounds[group + 1]]
            known = 0
            for step in members:
                if step < len(row) and not np.isnan(row[step]):
                    known_steps[known] = step
                    known += 1
            earlier = 0
            for step in members:
                while earlier < known and known_steps[earlier] <= step - HORIZON:
                    earlier += 1
                count = 0
                for source in known_steps[max(0, earlier - days) : known]:
                    if count == days or (source > step - HORIZON and source >= train_end):
                        break
                    if source <= step - HORIZON or source >= step + LAGS + HORIZON:
                        _insert(peers, count, row[source])
                        count += 1
                for index in range(len(shares)):
                    out[index, sensor, step] = _quantile(peers, count, shares[index])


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


@njit(cache=True, nogil=True)
def fill_gaps(readings: Floats, usual: Floats, out: Floats) -> None:
    """Write `readings` (N, T) into `out`, with each gap fading from the last reading to the usual one."""
    kept = 1 - 1 / LAGS
    for sensor in range(len(readings)):
        value, surprise = 1.0, 0.0
        for step in range(readings.shape[1]):
            reading, expected = readings[sensor, step], usual[sensor, step]
            if not np.isnan(reading):
                value = reading
                surprise = 0.0 if np.isnan(expected) else reading - expected
            elif not np.isnan(expected):
                surprise *= kept
                value = expected + surprise
            out[sensor, step] = value
