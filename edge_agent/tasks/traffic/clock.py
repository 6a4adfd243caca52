"""Where each time step falls in the day and the week, and the features that all sensors share."""

from dataclasses import dataclass

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic.scoring import HORIZON, LAGS
from fleet_core.arrays import Flags, Floats, Indices

DAY_S = 86_400
WEEK_S = 7 * DAY_S
HARMONICS = (1, 2, 3, 4)
OUTSIDE_SLOTS = 8
SHARED_FEATURES = 2 * len(HARMONICS) + 4 + OUTSIDE_SLOTS

_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday
_SATURDAY = 5
_MIXED_SLOTS = 3
_OUTSIDE_LIMIT = 3.0  # standard deviations; weather files hold values such as 0 K


@dataclass(frozen=True)
class Clock:
    """The series' steps and the HORIZON steps after its end. Arrays are (T + HORIZON,)."""

    seconds: Indices
    slot: Indices  # counts steps from midnight
    weekday: Indices  # Monday is 0, and so is every day of an undated series
    step_s: int

    @classmethod
    def of(cls, series: Series) -> "Clock":
        seconds = series.times.astype("datetime64[s]").astype(np.int64)
        seconds = np.concatenate([seconds, seconds[-1] + series.step_s * np.arange(1, HORIZON + 1)])
        weekday = (seconds // DAY_S + _EPOCH_WEEKDAY) % 7 * series.dated
        return cls(seconds, seconds % DAY_S // series.step_s, weekday, series.step_s)

    @property
    def weekend(self) -> Flags:
        return self.weekday >= _SATURDAY


def shared_features(series: Series, clock: Clock, train_end: int) -> Floats:
    """(T + 1, SHARED_FEATURES), by origin: time of day, day of week, marks for jumps, outside signals."""
    origins = np.arange(len(series.values) + 1)
    angle = 2 * np.pi * (clock.seconds[origins, None] % DAY_S / DAY_S) * HARMONICS
    days = np.column_stack([clock.weekend[origins], clock.weekday[origins] == _SATURDAY])
    outside = _into_slots(_outside(series, train_end), OUTSIDE_SLOTS - _beside_slots(series))
    parts = [np.sin(angle), np.cos(angle), days, _jump_marks(clock, origins), outside]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _beside_slots(series: Series) -> int:
    """How many of the last outside slots go to the sensor's own other values."""
    return 0 if series.beside is None else 2 * series.beside.shape[2]


def _into_slots(signals: Floats, room: int) -> Floats:
    """(T + 1, OUTSIDE_SLOTS). With more signals than `room`, the later ones share its last three slots.

    Each of those gets a fixed direction of its own, so that a slot means the same on every device.
    """
    slots = np.zeros((len(signals), OUTSIDE_SLOTS), np.float32)
    if signals.shape[1] > room:
        own, rest = np.split(signals, [room - _MIXED_SLOTS], axis=1)
        angles = np.pi * (np.arange(rest.shape[1]) + 0.5) / rest.shape[1]
        signals = np.hstack([own, rest @ np.cos(np.outer(angles, np.arange(1, _MIXED_SLOTS + 1)))])
    slots[:, : signals.shape[1]] = signals
    return slots


def _jump_marks(clock: Clock, origins: Indices) -> Floats:
    """The shares of a window's inputs and of its targets that a jump in time parts from its origin."""
    stretch = np.concatenate([[0], np.cumsum(np.diff(clock.seconds) != clock.step_s)])
    first = np.searchsorted(stretch, stretch[origins], side="left")
    end = np.searchsorted(stretch, stretch[origins], side="right")
    shares = np.column_stack([1 - (origins - first) / LAGS, 1 - (end - origins) / HORIZON])
    return np.asarray(np.maximum(shares, 0), np.float32)


def _outside(series: Series, train_end: int) -> Floats:
    """Each signal at the step before the origin, standardized on the training part; 0 if unknown."""
    signals = () if series.outside is None else series.outside.T
    slots = np.zeros((len(series.values) + 1, len(signals)), np.float32)
    for slot, signal in enumerate(signals):
        seen = signal[:train_end][np.isfinite(signal[:train_end])].astype(np.float64)
        if len(seen) == 0 or seen.min() == seen.max():
            continue
        # One absurd value must not flatten the rest, but a rare flag must not be trimmed away.
        trimmed = np.clip(seen, *np.quantile(seen, [0.001, 0.999]))
        seen = trimmed if trimmed.min() < trimmed.max() else seen
        scaled = np.nan_to_num((signal - seen.mean()) / seen.std())
        slots[1:, slot] = np.clip(scaled, -_OUTSIDE_LIMIT, _OUTSIDE_LIMIT) / _OUTSIDE_LIMIT
    return slots
