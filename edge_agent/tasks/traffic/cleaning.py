"""Scales each sensor and sets aside readings that cannot be true.

A sensor is judged by its own records alone, and past the training part a reading is judged by earlier ones
alone, so cleaning gives the same result live as it does afterwards.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.traffic.clock import DAY_S
from fleet_core.arrays import Flags, Floats, Indices

LEVEL_QUANTILE = 0.9  # near the free-flow speed, or the peak flow, so scaled roads look alike
SPIKE_STEPS = 3  # high readings that last longer are a change on the road
ABSURD_LEVELS = 10.0
STUCK_S = 3 * 3600
STUCK_ZERO_S = DAY_S  # an empty road reads zero all night
STUCK_LEAST_STEPS = 6


@dataclass(frozen=True)
class Cleaned:
    """A device's readings, a row for each sensor."""

    readings: Floats  # (N, T), in levels; NaN where missing or set aside
    level: Floats  # (N,), in the data's unit
    ready: Indices  # (N,): the first step at which the level is known; T if it never is
    floor: Floats  # (N,): the least forecast, 0 or minus infinity
    first_days: Mapping[int, Floats]  # of each sensor that came late: its readings before `ready`, in levels


def clean(values: Floats, step_s: int, train_end: int) -> Cleaned:
    """Clean `values` (T, N). A sensor that is dead in training is scaled by its first day of readings."""
    steps, sensors = values.shape
    readings = np.full((sensors, steps), np.nan, np.float32)
    level, floor = np.ones(sensors, np.float32), np.zeros(sensors, np.float32)
    ready = np.full(sensors, steps, np.int64)
    first_days = {}
    enough = max(1, min(DAY_S // step_s, train_end // 4))
    for sensor in range(sensors):
        column = np.where(np.isfinite(values[:, sensor]), values[:, sensor], np.nan)
        column[_stuck(column, step_s)] = np.nan
        telling = np.flatnonzero(np.abs(column) > 0)
        if len(telling) < enough:
            continue
        fit_end = max(train_end, telling[enough - 1] + 1)
        low, level[sensor], high = _spread(column[telling[telling < fit_end]])
        floor[sensor] = -np.inf if low < 0 else 0
        ready[sensor] = 0 if fit_end == train_end else fit_end
        column[(column < floor[sensor]) | _spikes(np.abs(column), float(level[sensor]), high)] = np.nan
        readings[sensor, ready[sensor] :] = column[ready[sensor] :] / level[sensor]
        if ready[sensor]:
            first_days[sensor] = column[: ready[sensor]] / level[sensor]
    return Cleaned(readings, level, ready, floor, first_days)


def _spread(readings: Floats) -> tuple[float, float, float]:
    """A low reading, the level, and a high size."""
    level, high = np.quantile(np.abs(readings), [LEVEL_QUANTILE, 0.99])
    return float(np.quantile(readings, 1 - LEVEL_QUANTILE)), float(level), float(high)


def _stuck(column: Floats, step_s: int) -> Flags:
    """Readings that have not changed for too long. The start of such a run stands: nobody could know yet."""
    repeats = _run_lengths(np.concatenate([[False], column[1:] == column[:-1]]))
    patience = np.where(column == 0, STUCK_ZERO_S, STUCK_S) // step_s
    return np.asarray(repeats >= np.maximum(patience, STUCK_LEAST_STEPS))


def _spikes(size: Floats, level: float, high: float) -> Flags:
    # Flows with sharp peaks get more room than speeds, whose high readings lie close to their level.
    run = _run_lengths(size > np.clip(1.5 * high, 1.75 * level, 4 * level))
    return ((run > 0) & (run <= SPIKE_STEPS)) | (size > ABSURD_LEVELS * level)


def _run_lengths(flags: Flags) -> Indices:
    """How many flags in a row are set, up to and including each step."""
    steps = np.arange(len(flags))
    return steps - np.maximum.accumulate(np.where(flags, -1, steps))
