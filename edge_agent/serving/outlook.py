"""One forecast for every sensor, each from its own newest reading, with the last value where there is no model."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.lockstep.serving import GroupForecast
from edge_agent.serving.bulletin import Origin
from edge_agent.tasks.task import Predict
from edge_agent.tasks.traffic import HORIZON, TrafficData
from edge_agent.tasks.traffic.baselines import last_value
from edge_agent.tasks.traffic.intervals import RECENT_STEPS, Intervals
from edge_agent.training.engine import Engine
from fleet_core.arrays import Flags, Floats, Indices
from fleet_core.artifact.manifest import Manifest
from fleet_core.job.spec import Job

PATIENCE_STEPS = 2  # a sensor that is further behind the others is forecast from their present, not its past


@dataclass(frozen=True, eq=False)
class Model:
    origin: Origin
    job: Job
    engine: Engine
    weights: Floats
    together: GroupForecast | None = None  # for a staged model

    @property
    def predict(self) -> Predict:
        return self.together or partial(self.engine.predict, self.weights)


def is_isolated(job: Job) -> bool:
    return job.privacy.unit == "subject"


def modelled(series: Series, job: Job, manifest: Manifest) -> Series:
    """The first sensors, as many as the model and the job have room for. A sensor's column is its embedding row."""
    room = int(manifest.settings.get("sensors", 0))
    room = min(room, job.privacy.subjects) if is_isolated(job) else room
    return series if len(series.sensors) <= room else series.select(np.arange(room))


@dataclass(frozen=True)
class Calibration:
    """From held-out readings."""

    fallback: Flags  # (HORIZON, sensors): where the last value does better
    intervals: Intervals


@dataclass(frozen=True)
class Outlook:
    """Arrays are (HORIZON, sensors) or (sensors,). A sensor with no readings has a `last` of NaN."""

    times: Indices
    forecast: Floats
    lower: Floats
    upper: Floats
    last: Floats
    last_times: Indices
    by_model: Flags
    stale: Flags


Fitted = tuple[TrafficData, Predict]


def calibrate(series: Series, fitted: Fitted | None, coverage: float) -> Calibration:
    fallback = np.ones((HORIZON, len(series.sensors)), bool)
    steps = len(series.values)
    origins = np.arange(max(1, steps - RECENT_STEPS), steps - HORIZON + 1)
    if fitted:
        data, predict = fitted
        origins, fallback[:, : data.subjects] = data.split.validation, data.calibrate(predict)
    forecast = partial(_forecast, series, fitted, fallback=fallback)
    return Calibration(fallback, Intervals.fit(series.values, origins, forecast, coverage))


def look_ahead(series: Series, fitted: Fitted | None, calibration: Calibration, stretch: Floats) -> Outlook:
    """`stretch` (HORIZON,) widens or narrows the intervals."""
    known, columns = np.isfinite(series.values), np.arange(len(series.sensors))
    newest = len(known) - 1 - known[::-1].argmax(axis=0)
    present = np.sort(newest[known.any(axis=0)])
    present = present[len(present) // 2]
    stale = newest < present - PATIENCE_STEPS
    start = np.where(stale, present, newest)
    distinct, which = np.unique(start + 1, return_inverse=True)
    made = _forecast(series, fitted, distinct, calibration.fallback)
    reach = calibration.intervals.reach(series.values, distinct, made)
    forecast, below, above = (one[which, :, columns].T for one in (made, *reach))
    band = calibration.intervals.band(forecast, stretch[:, None] * below, stretch[:, None] * above)
    seconds, last = series.times.astype(np.int64), series.values[newest, columns]
    return Outlook(
        times=seconds[start] + series.step_s * np.arange(1, HORIZON + 1)[:, None],
        forecast=forecast,
        lower=band.lower,
        upper=band.upper,
        last=last,
        last_times=seconds[newest],
        by_model=np.asarray((np.abs(forecast - last) > 1e-5 * last).any(axis=0)),
        stale=stale,
    )


def _forecast(series: Series, fitted: Fitted | None, origins: Indices, fallback: Flags) -> Floats:
    forecast = last_value(series, origins)
    if fitted:
        data, predict = fitted
        forecast[:, :, : data.subjects] = data.forecast(predict, origins, fallback[:, : data.subjects])
    return forecast
