"""Readings on a regular grid of time steps, as every reader returns them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Flags, Floats, Indices


class Tally(NamedTuple):
    readings: int
    total: float


@dataclass(frozen=True)
class Series:
    """T time steps of N sensors.

    Whole days with no readings are left out, so `times` may jump by more than `step_s`. It is the local
    wall clock, which is what traffic follows. `dated` is false when only the time of day means anything.
    """

    sensors: tuple[str, ...]
    values: Floats  # (T, N); NaN where there is no reading
    times: NDArray[np.datetime64]  # (T,), in seconds
    step_s: int
    dated: bool = True
    unit: str = ""
    outside: Floats | None = None  # (T, K) signals shared by all sensors, such as weather; NaN if unknown
    outside_names: tuple[str, ...] = ()
    quantity: str = ""  # flow, rate, speed or occupancy; empty if the files do not say
    notes: tuple[str, ...] = ()  # sentences that say what the reader understood
    mapping: tuple[tuple[str, str | tuple[str, ...]], ...] = ()  # the `[data]` keys it worked out
    others: tuple[tuple[str, Tally], ...] = ()  # the files' values that are not forecast
    beside: Floats | None = None  # (T, N, K): those of them that `data.beside` gives to the model

    def select(self, columns: Indices) -> "Series":
        """The same time steps, for some of the sensors."""
        sensors = tuple(self.sensors[column] for column in columns)
        beside = None if self.beside is None else self.beside[:, columns]
        return replace(
            self, sensors=sensors, values=np.ascontiguousarray(self.values[:, columns]), beside=beside
        )

    def at(self, steps: slice | Flags) -> "Series":
        """The same sensors, at some of the time steps."""
        outside, beside = (None if one is None else one[steps] for one in (self.outside, self.beside))
        return replace(
            self, values=self.values[steps], times=self.times[steps], outside=outside, beside=beside
        )
