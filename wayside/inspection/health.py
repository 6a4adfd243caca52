"""Coverage, gaps, and stuck or implausible sensors."""

from dataclasses import dataclass

import numpy as np

from edge_agent.intake.series import Series
from fleet_core.arrays import Flags, Floats, Indices

STUCK_S = 6 * 3600
STUCK_ZERO_S = 24 * 3600  # a quiet road is empty all night
_TOP_SPEED = {"mph": 125.0}
_TOP_SPEED_KMH = 200.0
_TOP_FLOW_PER_H = 20_000  # eight lanes at capacity
_SPIKE = 5  # times a sensor's 99th percentile


@dataclass(frozen=True)
class SensorHealth:
    sensor: str
    coverage: float
    mean: float | None
    longest_gap_steps: int
    stuck_steps: int
    implausible_steps: int


@dataclass(frozen=True)
class Gap:
    """A stretch in which no sensor has a reading, days left out of the time axis included."""

    start: str
    seconds: int


@dataclass(frozen=True)
class Health:
    sensors: tuple[SensorHealth, ...]
    gaps: tuple[Gap, ...]  # the longest first
    suspect: Flags  # (T, N): stuck or implausible


def check_health(series: Series) -> Health:
    suspect = np.zeros(series.values.shape, bool)
    sensors = []
    for column, name in enumerate(series.sensors):
        values = np.ascontiguousarray(series.values[:, column])
        known = ~np.isnan(values)
        stuck, implausible = _stuck(values, series.step_s), _implausible(values, series)
        suspect[:, column] = stuck | implausible
        sensors.append(
            SensorHealth(
                name,
                float(known.mean()),
                float(values[known].mean(dtype=np.float64)) if known.any() else None,
                int(_run_lengths(known)[~known].max(initial=0)),
                int(stuck.sum()),
                int(implausible.sum()),
            )
        )
    return Health(tuple(sensors), _gaps(series), suspect)


def _run_lengths(values: Floats | Flags) -> Indices:
    """For each entry, the length of the run of equal entries that it is in."""
    runs = np.cumsum(np.concatenate([[False], values[1:] != values[:-1]]))
    return np.asarray(np.bincount(runs)[runs])


def _stuck(values: Floats, step_s: int) -> Flags:
    # At long steps a few equal readings are chance, so a run needs twelve of them too.
    least = np.maximum(12, np.where(values == 0, STUCK_ZERO_S, STUCK_S) // step_s)
    return np.asarray(_run_lengths(values) >= least)


def _implausible(values: Floats, series: Series) -> Flags:
    limit = {
        "speed": _TOP_SPEED.get(series.unit, _TOP_SPEED_KMH),
        "occupancy": 100,
        "rate": _TOP_FLOW_PER_H,
        "flow": _TOP_FLOW_PER_H * series.step_s / 3600,
    }.get(series.quantity, np.inf)
    positive = values[values > 0]
    if len(positive) >= 100:
        limit = min(limit, _SPIKE * float(np.quantile(positive, 0.99)))
    return values > limit


def _gaps(series: Series) -> tuple[Gap, ...]:
    heard = series.times[~np.isnan(series.values).all(axis=1)]
    silent_s = np.diff(heard.astype(np.int64)) - series.step_s
    longest = np.argsort(-silent_s, kind="stable")[: np.count_nonzero(silent_s)]
    return tuple(
        Gap(str(heard[row] + np.timedelta64(series.step_s, "s")), int(silent_s[row])) for row in longest
    )
