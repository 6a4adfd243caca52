"""Whether a device has reason to train for one job: Eq. 4 of the spatiotemporal paper, less the resources.

Time is cut into periods on the wall clock, and events are weighed as each one begins. So devices with
something to say come forward together, and share one round and one new version.
"""

import math
from collections.abc import Callable

from edge_agent.tasks.task import Signals
from fleet_core.job.spec import Participation

LEAST_PERIOD_S = 1.0  # between looks at the records


class Trigger:
    def __init__(self, settings: Participation, now: float) -> None:
        self._settings = settings
        self._trained_at = now
        self._period: float | None = None  # the last in which events were weighed
        self._alerted = False
        self._cause: str | None = None

    def alert(self) -> None:
        self._alerted = True

    def cause(self, now: float, wall_s: float, signals: Callable[[], Signals] | None) -> str | None:
        """What calls for an update, which stands until one is made. With no `signals`, the clock alone decides."""
        settings = self._settings
        if self._alerted:
            return "alert"
        if not settings.period and settings.trigger == "always":
            return "schedule"
        if self._cause is None and self._period != (period := self._period_at(wall_s)):
            self._period = period
            self._cause = (
                self.weigh(signals(), now) if signals and settings.trigger != "always" else "schedule"
            )
        return self._cause

    def weigh(self, signals: Signals, now: float) -> str | None:
        settings = self._settings
        if signals.congested_share >= settings.congested_share:
            return "congestion"
        if signals.drift >= settings.drift:
            return "drift"
        if signals.new_s >= settings.new_data_s:
            return "new data"
        # Half a period's grace, or an update made a moment into its period would put off the next by a whole one.
        return "floor" if now - self._trained_at >= settings.floor_s - settings.period / 2 else None

    def trained(self, now: float, wall_s: float) -> None:
        self._trained_at, self._period = now, self._period_at(wall_s)
        self._alerted, self._cause = False, None

    def _period_at(self, wall_s: float) -> float:
        return math.floor(wall_s / max(self._settings.period, LEAST_PERIOD_S))
