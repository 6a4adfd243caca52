"""Makes a new bulletin whenever readings arrive or the model changes. Requests only read the newest one."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.readings.records import spell_time
from edge_agent.readings.store import Store
from edge_agent.serving.alerts import Alerts
from edge_agent.serving.bench import Bench
from edge_agent.serving.bulletin import Bulletin, SensorForecast
from edge_agent.serving.outlook import Calibration, Fitted, Model, Outlook, calibrate, look_ahead
from edge_agent.serving.scorecard import Scorecard
from edge_agent.serving.settings import AlertSettings, ForecastSettings
from edge_agent.tasks.traffic import TrafficData
from fleet_core.arrays import Floats
from fleet_core.errors import InputError

RECALIBRATE_STEPS = 36
YOUNG_STEPS = 288  # a shorter series is calibrated every time
REST = 3.0  # times the work, after each bulletin: a stream of single readings must leave room for training
MOST_REST_S = 10.0
SCORES = "scores"

log = logging.getLogger(__name__)


class Forecaster:
    def __init__(
        self,
        store: Store,
        settings: ForecastSettings,
        alerts: AlertSettings,
        prepare: Callable[[Series, Model], TrafficData],
        priority: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """Training holds off inside `priority`."""
        self.bulletin = Bulletin()
        self.model: Model | None = None
        self.problem: str | None = None  # why the model is not used
        self.busy_since: float | None = None
        self.on_bulletin: Callable[[], None] = lambda: None
        self.bench, self.alerts = Bench(), Alerts(alerts)
        self.scorecard = Scorecard(settings.coverage, store.records(SCORES).get(SCORES))
        self.scores = self.scorecard.scores()
        self._store, self._coverage, self._priority = store, settings.coverage, priority
        self._prepare = prepare
        self._group: Literal["heard", "silent"] | None = None
        self._calibration: tuple[object, Calibration] | None = None
        self._issued = -1  # the store's revision
        self._saved_hour = 0
        self._due, self._wanted, self._done = threading.Event(), threading.Event(), threading.Condition()
        self._due.set()
        store.on_change = self._due.set

    def serve(self, model: Model | None) -> None:
        self.model = model
        self._due.set()

    def renew(self) -> None:
        """Something other than the readings has changed that features are made from."""
        with self.bench.cleared():
            self._due.set()

    def hurry(self) -> None:
        """Cuts its rest short."""
        self._wanted.set()

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            if self._due.wait(0.25):
                self._due.clear()
                self._wanted.clear()
                began = self.busy_since = time.monotonic()
                self.refresh()
                self.busy_since = None
                self._wanted.wait(min(REST * (time.monotonic() - began), MOST_REST_S))
        self._store.keep({SCORES: self.scorecard.saved()})

    def fresh(self, timeout_s: float) -> Bulletin:
        """Waits, that long at most, for a bulletin that has seen every reading stored before this call."""
        revision = self._store.revision
        with self._done:
            if self._issued < revision:
                self._wanted.set()
            self._done.wait_for(lambda: self._issued >= revision, timeout_s)
        return self.bulletin

    def refresh(self) -> None:
        revision, model = self._store.revision, self.model
        with self._priority(), self.bench.cleared():
            if series := self._store.series():
                self.bulletin = self._issue(series, model)
        with self._done:
            self._issued = revision
            self._done.notify_all()
        self.on_bulletin()

    def _issue(self, series: Series, model: Model | None) -> Bulletin:
        self.scorecard.settle(series)
        try:
            outlook, self.problem = self._look(series, model), None
        except InputError as error:
            if str(error) != self.problem:
                log.warning("serving the last value: %s", error)
            outlook, model, self.problem = self._look(series, None), None, str(error)
        self.scorecard.issued(outlook)
        self.scores = self.scorecard.scores()
        if self._saved_hour != (hour := int(series.times[-1].astype(np.int64)) // 3600):
            self._saved_hour = hour
            self._store.keep({SCORES: self.scorecard.saved()})
        self.alerts.review(series, outlook)
        return Bulletin(
            step_s=series.step_s,
            quantity=series.quantity,
            unit=series.unit,
            coverage=self._coverage,
            model=model.origin if model else None,
            group=self._group,
            sensors=_by_sensor(series, outlook),
            alerts=[alert for alert in self.alerts.states.values() if alert.active],
        )

    def _look(self, series: Series, model: Model | None) -> Outlook:
        fitted: Fitted | None = (self._prepare(series, model), model.predict) if model else None
        heard = fitted[0].heard_before if fitted else None
        steps, newest = len(series.values), int(series.times[-1].astype(np.int64)) // series.step_s
        # The count of readings, coarsely, so that history which arrives late is taken in too.
        amount = int(8 * np.log2(np.isfinite(series.values).sum()))
        key: tuple[object, ...] = (
            model,
            series.sensors,
            newest // RECALIBRATE_STEPS,
            min(steps, YOUNG_STEPS),
            amount,
        )
        key += heard is not None and heard.any(), fitted and fitted[0].series.outside_names
        if self._calibration is None or self._calibration[0] != key:
            self._calibration = key, calibrate(series, fitted, self._coverage)
        self._group = None if heard is None else "heard" if heard[-1] else "silent"
        outlook = look_ahead(series, fitted, self._calibration[1], self.scorecard.stretch)
        if model and model.together:
            self._group = "heard" if model.together.heard else "silent"
        return outlook


def _by_sensor(series: Series, outlook: Outlook) -> list[SensorForecast]:
    def rounded(values: Floats) -> list[float]:
        return [float(f"{value:.5g}") for value in values.tolist()]

    spelled = {time_s: spell_time(time_s) for time_s in np.unique(outlook.times).tolist()}
    return [
        SensorForecast(
            sensor=series.sensors[column],
            source="model" if outlook.by_model[column] else "last value",
            last_time=spell_time(outlook.last_times[column]),
            last_value=rounded(outlook.last[[column]])[0],
            stale=bool(outlook.stale[column]),
            times=[spelled[time_s] for time_s in outlook.times[:, column].tolist()],
            forecast=rounded(outlook.forecast[:, column]),
            lower=rounded(outlook.lower[:, column]) if bounded else None,
            upper=rounded(outlook.upper[:, column]) if bounded else None,
        )
        for column in np.flatnonzero(np.isfinite(outlook.last)).tolist()
        for bounded in [np.isfinite(outlook.lower[:, column]).all()]
    ]
