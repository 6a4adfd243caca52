"""The one way traffic forecasts are scored, for every model and baseline.

An origin is the index of a window's first target step. Forecasts have the shape (origins, HORIZON, sensors).
"""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from fleet_core.arrays import Doubles, Floats, Indices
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


@dataclass(frozen=True)
class Errors:
    """Sums of errors by horizon, each (HORIZON,). They add across devices. A mean of nothing is NaN."""

    count: Doubles
    absolute: Doubles
    squared: Doubles
    nonzero_count: Doubles
    relative: Doubles

    @classmethod
    def of(cls, forecast: Floats, values: Floats, origins: Indices) -> "Errors":
        """Score a forecast against the readings `values` (T, sensors), leaving out the missing ones."""
        expected = (len(origins), HORIZON, values.shape[1])
        if forecast.shape != expected:
            raise ValueError(f"expected a forecast of shape {expected}, got {forecast.shape}")
        if not np.isfinite(forecast).all():
            raise ValueError("the forecast holds NaN or infinity, so it has no score")
        sums = np.zeros((5, HORIZON))
        for ahead in range(HORIZON):
            truth = values[origins + ahead]
            known = np.isfinite(truth)
            size = np.abs(truth[known], dtype=np.float64)
            error = np.abs(forecast[:, ahead][known].astype(np.float64) - truth[known])
            relative = error[size > 0] / size[size > 0]
            sums[:, ahead] = len(error), error.sum(), error @ error, len(relative), relative.sum()
        return cls(*sums)

    @classmethod
    def zero(cls) -> "Errors":
        """The start of a sum."""
        return cls(*np.zeros((5, HORIZON)))

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(self._sums() + other._sums()))

    def metrics(self) -> dict[str, float]:
        """`mae`, `rmse` and `mape` (percent), pooled over sensors and horizons."""
        return _metrics(*self._sums().sum(axis=1))

    def by_horizon(self) -> list[dict[str, float]]:
        """The same metrics for each horizon, nearest first."""
        return [_metrics(*sums) for sums in self._sums().T]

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
        return np.stack([self.count, self.absolute, self.squared, self.nonzero_count, self.relative])


def _metrics(
    count: float, absolute: float, squared: float, nonzero: float, relative: float
) -> dict[str, float]:
    return {
        "mae": float(absolute / count) if count else math.nan,
        "rmse": math.sqrt(squared / count) if count else math.nan,
        "mape": float(100 * relative / nonzero) if nonzero else math.nan,
    }
