"""Measures how much has happened on a device's roads since it last trained. It needs no model."""

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.tasks.task import Signals
from edge_agent.tasks.traffic.cleaning import LEVEL_QUANTILE
from edge_agent.tasks.traffic.clock import DAY_S, Clock
from fleet_core.arrays import Floats, Indices

USUAL_DAYS = 7
JAM_DEPTH = 0.3  # in levels: how far from its usual reading a sensor is when it counts as congested
JAM_S = 1800  # and for how long
DRIFT_S = 6 * 3600  # a departure that is shorter than this counts for that much less


def measure_signals(series: Series, since: np.datetime64 | None) -> Signals:
    """Of the readings after `since`. Drift and congestion look at the last day of those."""
    steps = len(series.values)
    first = 0 if since is None else int(np.searchsorted(series.times, since, side="right"))
    new_s = float(np.isfinite(series.values[first:]).any(axis=1).sum() * series.step_s)
    first = max(first, steps - max(DAY_S // series.step_s, 1))
    if not new_s:
        return Signals()
    departure = _departure(series, np.arange(first, steps))
    reporting = np.isfinite(departure).any(axis=0)
    if not reporting.any():
        return Signals(new_s)
    departure = np.nan_to_num(departure[:, reporting]).clip(-1, 1)
    # The median sensor, so that one broken detector is not taken for a change in the traffic.
    drift = np.median(np.abs(departure.sum(axis=0))) / max(len(departure), DRIFT_S / series.step_s)
    return Signals(new_s, float(drift), _congested_share(departure, series))


def _departure(series: Series, steps: Indices) -> Floats:
    """(steps, sensors), in levels: from the median at that time on the last week's days of the same kind."""
    clock, values = Clock.of(series), series.values
    wanted = clock.seconds[steps] - DAY_S * np.arange(1, USUAL_DAYS + 1)[:, None]
    source = np.searchsorted(clock.seconds, wanted)
    alike = (clock.seconds[source] == wanted) & (clock.weekend[source] == clock.weekend[steps])
    usual = _quantile(np.where(alike[:, :, None], values[source], np.nan), 0.5)
    level = _quantile(np.abs(values[source.min() :: 5]), LEVEL_QUANTILE)
    return np.asarray((values[steps] - usual) / np.where(level > 0, level, np.nan), np.float32)


def _congested_share(departure: Floats, series: Series) -> float:
    """The most sensors that were in an unusual jam at one time, as a share. The daily rush is no event."""
    worse = {"speed": -departure, "occupancy": departure}.get(series.quantity, np.abs(departure))
    span = max(JAM_S // series.step_s, 1)
    if len(worse) < span:
        return 0.0
    jammed = np.lib.stride_tricks.sliding_window_view(worse >= JAM_DEPTH, span, axis=0).all(axis=2)
    return float(jammed.mean(axis=1).max())


def _quantile(values: Floats, share: float) -> Floats:
    """Along the first axis, of the values that are known; NaN with none. Far faster than `np.nanquantile`."""
    known = np.isfinite(values)
    ordered = np.sort(np.where(known, values, np.nan), axis=0)
    position = np.rint(share * np.maximum(known.sum(axis=0) - 1, 0)).astype(np.int64)
    return np.asarray(np.take_along_axis(ordered, position[None], axis=0)[0], np.float32)
