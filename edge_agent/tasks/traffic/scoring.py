"""The one way traffic forecasts are scored, for every model and baseline.

An origin is the index of a window's first target step. Forecasts have the shape (origins, HORIZON, sensors).
"""

import math
from dataclasses import dataclass, fields
from itertools import count
from typing import Protocol

import numpy as np

from fleet_core.arrays import Doubles, Flags, Floats, Indices
from fleet_core.errors import InputError

LAGS = 12
HORIZON = 12


@dataclass(frozen=True)
class Split:
    """Where the training, validation and test parts end. A window belongs to the part holding its targets."""

    train_end: int
    validation_end: int
    steps: int

    @classmethod
    def of(cls, steps: int, *, test: bool = True) -> "Split":
        """60/20/20 in time, or 80/20 for a live device, which needs no test part."""

        def cut(total: int) -> "Split":
            if test:
                return cls(int(0.6 * total), int(0.8 * total), total)
            return cls(int(0.8 * total), total, total)

        def usable(split: "Split") -> bool:
            return bool(len(split.train) and len(split.validation) and (len(split.test) or not test))

        if not usable(cut(steps)):
            needed = next(total for total in count(steps) if usable(cut(total)))
            raise InputError(
                f"the data has {steps} time steps, too few for a window of {LAGS} steps in and {HORIZON} "
                f"out in each part of the split; give at least {needed} steps"
            )
        return cut(steps)

    @property
    def train(self) -> Indices:
        """Origins of the training windows."""
        return _origins(0, self.train_end)

    @property
    def validation(self) -> Indices:
        """Origins of the validation windows."""
        return _origins(self.train_end, self.validation_end)

    @property
    def test(self) -> Indices:
        """Origins of the test windows."""
        return _origins(self.validation_end, self.steps)


def _origins(start: int, end: int) -> Indices:
    return np.arange(max(start, LAGS), end - HORIZON + 1, dtype=np.int64)


def target_steps(origins: Indices) -> Indices:
    """(origins, HORIZON): the steps that each window forecasts."""
    return origins[:, None] + np.arange(HORIZON)


def thinned(origins: Indices, most: int) -> Indices:
    """At most that many, evenly spaced, by a stride that cannot keep to a few hours of the day or one weekday."""
    strides = count(max(1, -(-len(origins) // most)))
    return origins[:: next(stride for stride in strides if stride % 3 and stride % 4 and stride % 7)]


class Events(Protocol):
    """A definition of congestion, as `Congestion` gives."""

    @property
    def threshold(self) -> Floats: ...

    def holds(self, values: Floats) -> Flags: ...


@dataclass(frozen=True)
class Band:
    """Intervals around a forecast, each of its shape. NaN where there is none."""

    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Errors:
    """Sums of errors by horizon, each (HORIZON,). They add across devices. A mean of nothing is NaN."""

    count: Doubles
    absolute: Doubles
    squared: Doubles
    nonzero_count: Doubles
    relative: Doubles
    hits: Doubles  # congestion that was forecast
    misses: Doubles
    false_alarms: Doubles
    all_clears: Doubles
    bounded: Doubles  # readings that had an interval
    inside: Doubles
    width: Doubles

    @classmethod
    def of(
        cls,
        forecast: Floats,
        values: Floats,
        origins: Indices,
        congestion: Events | None = None,
        band: Band | None = None,
    ) -> "Errors":
        """Score a forecast against the readings `values` (T, sensors), leaving out the missing ones."""
        expected = (len(origins), HORIZON, values.shape[1])
        if forecast.shape != expected:
            raise ValueError(f"expected a forecast of shape {expected}, got {forecast.shape}")
        if not np.isfinite(forecast).all():
            raise ValueError("the forecast holds NaN or infinity, so it has no score")
        sums = np.zeros((len(fields(cls)), HORIZON))
        for ahead in range(HORIZON):
            truth = values[origins + ahead]
            sums[:5, ahead] = _error_sums(forecast[:, ahead], truth)
            if congestion:
                sums[5:9, ahead] = _event_counts(forecast[:, ahead], truth, congestion)
            if band:
                sums[9:, ahead] = _band_sums(band.lower[:, ahead], band.upper[:, ahead], truth)
        return cls(*sums)

    @classmethod
    def zero(cls) -> "Errors":
        """The start of a sum."""
        return cls(*np.zeros((len(fields(cls)), HORIZON)))

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(self._sums() + other._sums()))

    def metrics(self) -> dict[str, float]:
        """`mae`, `rmse` and `mape` (percent), pooled over sensors and horizons.

        With congestion defined also `f1`, and with intervals their `coverage` and mean `width`.
        """
        return self._over(slice(None))

    def by_horizon(self) -> list[dict[str, float]]:
        """The same metrics for each horizon, nearest first."""
        return [self._over(slice(ahead, ahead + 1)) for ahead in range(HORIZON)]

    def detection(self) -> dict[str, float]:
        """Of congestion: its `share` of the readings, and the `precision` and `recall` of its forecasts."""
        hits, jams = self.hits.sum(), self.hits.sum() + self.misses.sum()
        return {
            "share": _mean(jams, jams + self.false_alarms.sum() + self.all_clears.sum()),
            "precision": _mean(hits, hits + self.false_alarms.sum()),
            "recall": _mean(hits, jams),
        }

    @property
    def mae(self) -> float:
        return self.metrics()["mae"]

    @property
    def rmse(self) -> float:
        return self.metrics()["rmse"]

    @property
    def mape(self) -> float:
        return self.metrics()["mape"]

    def _sums(self) -> Doubles:
        return np.stack([getattr(self, field.name) for field in fields(self)])

    def _over(self, horizons: slice) -> dict[str, float]:
        count, absolute, squared, nonzero, relative, *events, bounded, inside, width = self._sums()[
            :, horizons
        ].sum(axis=1)
        metrics = {
            "mae": _mean(absolute, count),
            "rmse": math.sqrt(_mean(squared, count)),
            "mape": 100 * _mean(relative, nonzero),
        }
        if (self.hits + self.misses + self.false_alarms + self.all_clears).any():
            metrics["f1"] = _macro_f1(*events)
        if self.bounded.any():
            metrics |= {"coverage": _mean(inside, bounded), "width": _mean(width, bounded)}
        return metrics


def _error_sums(forecast: Floats, truth: Floats) -> tuple[float, ...]:
    known = np.isfinite(truth)
    size = np.abs(truth[known], dtype=np.float64)
    error = np.abs(forecast[known].astype(np.float64) - truth[known])
    relative = error[size > 0] / size[size > 0]
    return len(error), error.sum(), float(error @ error), len(relative), relative.sum()


def _event_counts(forecast: Floats, truth: Floats, congestion: Events) -> tuple[int, ...]:
    judged = np.isfinite(truth) & np.isfinite(congestion.threshold)
    jam, alarm = congestion.holds(truth)[judged], congestion.holds(forecast)[judged]
    return tuple(map(np.count_nonzero, (jam & alarm, jam & ~alarm, ~jam & alarm, ~jam & ~alarm)))


def _band_sums(lower: Floats, upper: Floats, truth: Floats) -> tuple[float, ...]:
    bounded = np.isfinite(truth) & np.isfinite(lower)
    inside = (lower <= truth) & (truth <= upper)
    return bounded.sum(), inside.sum(), (upper - lower).sum(where=bounded, dtype=np.float64)


def _macro_f1(hits: float, misses: float, false_alarms: float, all_clears: float) -> float:
    """The mean F1 of the two classes, leaving out one that neither occurred nor was forecast."""
    wrong = misses + false_alarms
    scores = [2 * right / (2 * right + wrong) for right in (hits, all_clears) if right + wrong]
    return _mean(sum(scores), len(scores))


def _mean(total: float, count: float) -> float:
    return float(total / count) if count else math.nan
