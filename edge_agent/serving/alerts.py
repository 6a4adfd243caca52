"""Congestion alerts: raised when a reading or a forecast crosses a threshold, and cleared once well back."""

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.readings.records import spell_time
from edge_agent.serving.bulletin import Alert
from edge_agent.serving.outlook import Outlook
from edge_agent.serving.settings import AlertSettings
from edge_agent.tasks.traffic.cleaning import LEVEL_QUANTILE
from edge_agent.tasks.traffic.intervals import RECENT_STEPS

MARGIN = 0.1  # of the threshold; a road that hovers around it must not raise an alert at every step
LEAST_READINGS = 12  # from which a road's free flow is told


class Alerts:
    def __init__(self, settings: AlertSettings) -> None:
        self.states: dict[str, Alert] = {}  # by sensor
        self._settings = settings

    def review(self, series: Series, outlook: Outlook) -> None:
        sign, states = -1 if self._settings.above else 1, {}
        for column, sensor in enumerate(series.sensors):
            threshold, before = self._threshold(series, column), self.states.get(sensor)
            if threshold is None or np.isnan(outlook.last[column]):
                continue
            values = np.append(outlook.last[column], outlook.forecast[:, column])
            times = np.append(outlook.last_times[column], outlook.times[:, column])
            limit = threshold * (1 + sign * MARGIN) if before and before.active else threshold
            crossed = (sign * values < sign * limit) & ~outlook.stale[column]
            active = bool(crossed.any())
            if before and not (before.active or active):
                states[sensor] = before
                continue
            states[sensor] = Alert(
                sensor,
                active,
                before.since if before and before.active and active else spell_time(times[0]),
                round(threshold, 2),
                spell_time(times[crossed.argmax()]) if active else None,
                round(float(values[(sign * values).argmin()]), 2) if active else None,
            )
        self.states = states

    def _threshold(self, series: Series, column: int) -> float | None:
        settings = self._settings
        if settings.below or settings.above or series.quantity != "speed":
            return settings.below or settings.above
        recent = series.values[-RECENT_STEPS:, column]
        recent = recent[np.isfinite(recent)]
        if len(recent) < LEAST_READINGS or not settings.free_flow_share:
            return None
        return settings.free_flow_share * float(np.quantile(recent, LEVEL_QUANTILE))
