"""Forecast intervals for any model: split conformal on scaled errors, then corrected as the truth arrives.

An interval is wide where errors on held-out readings were large: on restless roads, and where the forecast
moves or is far from the typical reading. The scaled errors' quantiles set the rest (Lei et al. 2018).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.traffic.baselines import newest_readings
from edge_agent.tasks.traffic.scoring import HORIZON, Band, target_steps, thinned
from fleet_core.arrays import Doubles, Flags, Floats, Indices

COVERAGE = 0.8
CALIBRATION_ORIGINS = 200
LEAST_ERRORS = 10  # at each horizon, from which a sensor's interval is told
RECENT_STEPS = 2016
ADAPTATION = 0.1  # for a step of all sensors: the change in log width for each unit of excess misses
MOST_STRETCH = 5.0
_UNREST_STEPS = 6
_LEAST_SHARE = 0.05  # of a sensor's mean change, in every scale, so that a calm spell cannot make it 0

Forecast = Callable[[Indices], Floats]  # from origins


@dataclass(frozen=True)
class Habits:
    """Of each sensor (N,), before the held-out readings end."""

    typical: Floats
    highest: Floats
    change: Floats  # from step to step, on average; never 0
    floor: Floats  # the least that an interval reaches: 0, or minus infinity where readings go below that

    @classmethod
    def of(cls, values: Floats) -> "Habits":
        typical, highest, change, floor = np.zeros((4, values.shape[1]), np.float32)
        for sensor, column in enumerate(values.T):
            if len(known := column[np.isfinite(column)]) > 1:
                low, typical[sensor], highest[sensor] = np.quantile(known, [0.1, 0.5, 1])
                change[sensor], floor[sensor] = np.abs(np.diff(known)).mean(), -np.inf if low < 0 else 0
        return cls(typical, highest, np.maximum(change, 1e-4 * np.abs(typical) + 1e-12), floor)

    def signs(self, values: Floats, origins: Indices, forecast: Floats) -> list[Floats]:
        """What foretells a large error. Each broadcasts to the forecast, and is in the data's unit."""
        recent = newest_readings(values)[np.maximum(origins[:, None] - np.arange(_UNREST_STEPS + 1), 1)]
        unrest = np.abs(np.diff(recent, axis=1)).mean(axis=1, keepdims=True)
        return [self.change, unrest, np.abs(forecast - recent[:, :1]), np.abs(forecast - self.typical)]


@dataclass(frozen=True)
class Intervals:
    coverage: float
    habits: Habits
    weights: Floats  # (signs, HORIZON, 1)
    below: Floats  # (HORIZON, N), in scales; NaN for a sensor with too few errors
    above: Floats

    @classmethod
    def fit(cls, values: Floats, held_out: Indices, forecast: Forecast, coverage: float) -> "Intervals":
        """Reads nothing of `values` (T, N) after the last target of the origins `held_out`."""
        origins = thinned(held_out, CALIBRATION_ORIGINS)
        values = values[: origins[-1] + HORIZON] if len(origins) else values
        # Errors are measured in habits, so those must cover all the time that the errors come from.
        first = max(int(origins.min(initial=len(values) - RECENT_STEPS)), 0)
        habits, made = Habits.of(values[first:]), forecast(origins)
        errors, signs = values[target_steps(origins)] - made, habits.signs(values, origins, made)
        known = np.isfinite(errors)
        told = (known.sum(axis=0) >= LEAST_ERRORS).all(axis=0)
        known &= told
        weights = _weigh(signs, np.abs(errors), known, habits.change)
        scaled = errors / _scale(signs, weights)
        reach = np.array([_reach(scaled[:, h][known[:, h]], coverage) for h in range(HORIZON)], np.float32)
        below, above = np.where(told, reach.T[:, :, None], np.float32(np.nan))
        return cls(coverage, habits, weights, below, above)

    def reach(self, values: Floats, origins: Indices, forecast: Floats) -> tuple[Floats, Floats]:
        """How far the intervals go below and above `forecast`, judged by the readings before each origin."""
        habits = self.habits
        scale = _scale(habits.signs(values, origins, forecast), self.weights)
        # A restless road may well jam, but it will not run far faster than it ever has.
        room = np.maximum(habits.highest - forecast, 0) + habits.highest - habits.typical + habits.change
        return scale * self.below, np.minimum(scale * self.above, room)

    def band(self, forecast: Floats, below: Floats, above: Floats) -> Band:
        return Band(np.minimum(np.maximum(forecast - below, self.habits.floor), forecast), forecast + above)

    def replay(self, values: Floats, origins: Indices, forecast: Floats) -> Band:
        """As a live device would publish them at consecutive `origins`, each corrected by earlier readings alone."""
        below, above = self.reach(values, origins, forecast)
        errors = values[target_steps(origins)] - forecast
        bounded = (np.isfinite(errors) & np.isfinite(below)).sum(axis=2)
        stretch, ahead = np.ones(HORIZON, np.float32), np.arange(HORIZON)
        for row in range(len(origins)):
            below[row] *= stretch[:, None]
            above[row] *= stretch[:, None]
            made, due = np.maximum(row - ahead, 0), row >= ahead  # the forecasts of the step that comes next
            error = errors[made, ahead]
            inside = ((-below[made, ahead] <= error) & (error <= above[made, ahead])).sum(axis=1)
            stretch = restretch(
                stretch, due * bounded[made, ahead], due * inside, values.shape[1], self.coverage
            )
        return self.band(forecast, below, above)


def restretch(stretch: Floats, bounded: Doubles, inside: Doubles, sensors: int, coverage: float) -> Floats:
    """Adaptive conformal inference (Gibbs and Candes 2021), on the width in place of the level."""
    moved = stretch * np.exp(ADAPTATION * (coverage * bounded - inside) / sensors)
    return np.asarray(moved.clip(1 / MOST_STRETCH, MOST_STRETCH), np.float32)


def _scale(signs: list[Floats], weights: Floats) -> Floats:
    return np.asarray(sum(sign * weight for sign, weight in zip(signs, weights, strict=True)), np.float32)


def _weigh(signs: list[Floats], sizes: Floats, known: Flags, change: Floats) -> Floats:
    """Least squares for each horizon, with no weight below 0. Sensors count alike, whatever their size."""
    weights = np.zeros((len(signs), HORIZON, 1), np.float32)
    columns = [np.broadcast_to(one / change, sizes.shape) for one in (*signs, sizes)]
    for ahead in range(HORIZON):
        rows = np.column_stack([one[:, ahead][known[:, ahead]] for one in columns]).astype(np.float64)
        products, kept = rows.T @ rows, np.arange(len(signs))
        while len(kept):
            solved = np.linalg.lstsq(products[np.ix_(kept, kept)], products[kept, -1])[0]
            if (solved >= 0).all():
                weights[kept, ahead, 0] = solved
                break
            kept = kept[solved >= 0]
    weights[0] = np.maximum(weights[0], _LEAST_SHARE)
    return weights


def _reach(errors: Floats, coverage: float) -> tuple[float, float]:
    """Equal tails, taken one rank further out than the plain quantiles, as the guarantee asks."""
    if not len(errors):
        return np.nan, np.nan
    ordered, tail = np.sort(errors), max(int((len(errors) + 1) * (1 - coverage) / 2) - 1, 0)
    return max(-ordered[tail], 0), max(ordered[-1 - tail], 0)
