"""What counts as congestion. It is fixed by the training readings, so every model faces the same events."""

from dataclasses import dataclass

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic.cleaning import LEVEL_QUANTILE
from fleet_core.arrays import Flags, Floats, Indices

FREE_FLOW_SHARE = 0.6
_SPEED_LIKE = 0.8  # in levels. Roads run near free flow most of the time, but near their peak flow seldom


@dataclass(frozen=True)
class Congestion:
    """A speed under 60% of the road's level, which is its free flow. Any other reading above its level."""

    threshold: Floats  # (N,), in the data's unit; NaN for a sensor with no training readings
    above: bool

    @classmethod
    def of(cls, series: Series, train_end: int) -> "Congestion":
        """Readings of no stated quantity are taken for speeds if they behave like them."""
        level, typical = np.full((2, len(series.sensors)), np.nan, np.float32)
        for sensor, column in enumerate(series.values[:train_end].T):
            if len(telling := column[np.isfinite(column) & (column > 0)]):
                level[sensor], typical[sensor] = np.quantile(telling, [LEVEL_QUANTILE, 0.5])
        shares = (typical / level)[np.isfinite(level)]
        speed_like = bool(len(shares) and np.median(shares) > _SPEED_LIKE)
        if series.quantity == "speed" or (not series.quantity and speed_like):
            return cls(np.float32(FREE_FLOW_SHARE) * level, above=False)
        return cls(level, above=True)

    @property
    def definition(self) -> str:
        level = f"the {LEVEL_QUANTILE:.0%} quantile of the sensor's training readings"
        return f"a reading above {level}" if self.above else f"a speed under {FREE_FLOW_SHARE:.0%} of {level}"

    def select(self, columns: Indices) -> "Congestion":
        return Congestion(self.threshold[columns], self.above)

    def holds(self, values: Floats) -> Flags:
        """For readings or forecasts whose last axis is the sensors."""
        return values > self.threshold if self.above else values < self.threshold
