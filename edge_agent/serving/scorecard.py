"""Scores the forecasts that were published, once each, as the truth arrives; and corrects the intervals by it."""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from edge_agent.intake.series import Series
from edge_agent.intake.settings import DAY_S
from edge_agent.serving.bulletin import Scores
from edge_agent.serving.outlook import Outlook
from edge_agent.tasks.traffic import HORIZON
from edge_agent.tasks.traffic.intervals import restretch
from fleet_core.arrays import Doubles, Floats

KEPT_DAYS = 7
MOST_WAITING = 3 * HORIZON  # forecasts; a reading that comes later than these is stored but not scored
_COUNT, _ABSOLUTE, _SQUARED, _BASELINE, _BOUNDED, _INSIDE = range(6)
_FORECAST, _LOWER, _UPPER, _LAST = range(4)


class Saved(msgspec.Struct, frozen=True):
    format: Literal[1]
    days: dict[int, list[list[float]]]
    stretch: list[float]


@dataclass
class Waiting:
    """The forecasts that begin at one time: (4, HORIZON, sensors), with NaN for those scored or never made."""

    cells: Floats

    def widened(self, sensors: int) -> Floats:
        if more := sensors - self.cells.shape[2]:
            self.cells = np.pad(self.cells, ((0, 0), (0, 0), (0, more)), constant_values=np.nan)
        return self.cells


class Scorecard:
    def __init__(self, coverage: float, saved: bytes | None = None) -> None:
        held = msgspec.json.decode(saved, type=Saved) if saved else Saved(1, {}, [1.0] * HORIZON)
        self.stretch: Floats = np.array(held.stretch, np.float32)
        self._days: dict[int, Doubles] = {day: np.array(sums) for day, sums in held.days.items()}
        self._coverage = coverage
        self._waiting: dict[int, Waiting] = {}  # oldest first

    def issued(self, outlook: Outlook) -> None:
        """It takes the place of any earlier forecast of the same sensor from the same time."""
        last = np.broadcast_to(outlook.last, outlook.forecast.shape)
        cells = np.stack([outlook.forecast, outlook.lower, outlook.upper, last])
        live = np.isfinite(outlook.last) & ~outlook.stale
        for start_s in np.unique(outlook.times[0, live]).tolist():
            waiting = self._waiting.setdefault(start_s, Waiting(np.full_like(cells, np.nan)))
            own = live & (outlook.times[0] == start_s)
            waiting.widened(len(live))[:, :, own] = cells[:, :, own]
        self._waiting = dict(list(self._waiting.items())[-MOST_WAITING:])

    def settle(self, series: Series) -> None:
        seconds = series.times.astype(np.int64)
        for start_s, waiting in self._waiting.items():
            wanted = start_s + series.step_s * np.arange(HORIZON)
            rows = np.searchsorted(seconds, wanted).clip(max=len(seconds) - 1)
            truth = np.where((seconds[rows] == wanted)[:, None], series.values[rows], np.nan)
            cells = waiting.widened(len(series.sensors))
            due = np.isfinite(truth) & np.isfinite(cells[_FORECAST])
            if not due.any():
                continue
            error = np.abs(cells[_FORECAST] - truth).astype(np.float64)
            inside = (cells[_LOWER] <= truth) & (truth <= cells[_UPPER])
            parts = [due, error, error**2, np.abs(cells[_LAST] - truth), np.isfinite(cells[_LOWER]), inside]
            sums = np.array(parts, np.float64).sum(axis=2, where=due)
            self._days[start_s // DAY_S] = self._days.get(start_s // DAY_S, 0 * sums) + sums
            self.stretch = restretch(
                self.stretch, sums[_BOUNDED], sums[_INSIDE], len(series.sensors), self._coverage
            )
            cells[_FORECAST, due] = np.nan
        self._days = dict(list(self._days.items())[-KEPT_DAYS:])

    def scores(self) -> Scores:
        if not self._days:
            return Scores()
        sums = np.sum(list(self._days.values()), axis=0)
        total = sums.sum(axis=1)
        return Scores(
            int(total[_COUNT]),
            _mean(total[_ABSOLUTE], total[_COUNT]),
            round(float(np.sqrt(total[_SQUARED] / total[_COUNT])), 4),
            _mean(total[_BASELINE], total[_COUNT]),
            _mean(total[_INSIDE], total[_BOUNDED]),
            [_mean(*pair) for pair in zip(sums[_ABSOLUTE], sums[_COUNT], strict=True)],
        )

    def saved(self) -> bytes:
        days = {day: sums.tolist() for day, sums in self._days.items()}
        return msgspec.json.encode(Saved(1, days, self.stretch.tolist()))


def _mean(total: float, count: float) -> float | None:
    return round(float(total / count), 4) if count else None
