"""One forecast for every sensor, each from its own newest reading, with the last value where there is no model."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.scheduler.feed import TrafficFeed
from edge_agent.serving.bulletin import Origin
from edge_agent.tasks.task import Predict
from edge_agent.tasks.traffic import HORIZON, TrafficData
from edge_agent.tasks.traffic.baselines import last_value
from edge_agent.tasks.traffic.scoring import target_steps
from edge_agent.training.engine import Engine
from fleet_core.arrays import Flags, Floats, Indices
from fleet_core.artifact.manifest import Manifest
from fleet_core.job.spec import Job

PATIENCE_STEPS = 2  # a sensor that is further behind the others is forecast from their present, not its past
CALIBRATION_ORIGINS = 200
LEAST_ERRORS = 10  # at each horizon, from which an interval is told
RECENT_STEPS = 2016


@dataclass(frozen=True, eq=False)
class Model:
    origin: Origin
    job: Job
    engine: Engine
    weights: Floats

    @property
    def predict(self) -> Predict:
        return partial(self.engine.predict, self.weights)

    def prepare(self, series: Series) -> TrafficData:
        own = modelled(series, self.job, self.engine.manifest)
        return TrafficFeed(lambda: own, None, self.engine.manifest, isolated=is_isolated(self.job)).data


def is_isolated(job: Job) -> bool:
    return job.privacy.unit == "subject"


def modelled(series: Series, job: Job, manifest: Manifest) -> Series:
    """The first sensors, as many as the model and the job have room for. A sensor's column is its embedding row."""
    room = int(manifest.settings.get("sensors", 0))
    room = min(room, job.privacy.subjects) if is_isolated(job) else room
    return series if len(series.sensors) <= room else series.select(np.arange(room))


@dataclass(frozen=True)
class Calibration:
    """From held-out readings. Arrays are (HORIZON, sensors)."""

    fallback: Flags  # where the last value does better
    below: Floats  # how far the interval reaches under the forecast; NaN if unknown
    above: Floats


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
    """Split conformal intervals: the quantiles of each sensor's own errors, at each horizon."""
    fallback = np.ones((HORIZON, len(series.sensors)), bool)
    steps = len(series.values)
    origins = np.arange(max(1, steps - RECENT_STEPS), steps - HORIZON + 1)
    if fitted:
        data, predict = fitted
        origins, fallback[:, : data.subjects] = data.split.validation, data.calibrate(predict)
    origins = origins[:: max(1, -(-len(origins) // CALIBRATION_ORIGINS))]
    errors = series.values[target_steps(origins)] - _forecast(series, fitted, origins, fallback)
    errors = np.sort(np.concatenate([errors, np.full((1, *fallback.shape), np.nan, np.float32)]), axis=0)
    count = np.isfinite(errors).sum(axis=0)
    tail = np.maximum(np.floor((count + 1) * (1 - coverage) / 2).astype(np.int64) - 1, 0)
    low, high = (np.take_along_axis(errors, rank[None], 0)[0] for rank in (tail, count - 1 - tail))
    unknown = (count < LEAST_ERRORS).any(axis=0)
    low[:, unknown] = high[:, unknown] = np.nan
    return Calibration(fallback, np.maximum(-low, 0), np.maximum(high, 0))


def look_ahead(series: Series, fitted: Fitted | None, calibration: Calibration, stretch: Floats) -> Outlook:
    """`stretch` (HORIZON,) widens or narrows the intervals."""
    known, columns = np.isfinite(series.values), np.arange(len(series.sensors))
    newest = len(known) - 1 - known[::-1].argmax(axis=0)
    present = np.sort(newest[known.any(axis=0)])
    present = present[len(present) // 2]
    stale = newest < present - PATIENCE_STEPS
    start = np.where(stale, present, newest)
    distinct, which = np.unique(start + 1, return_inverse=True)
    forecast = _forecast(series, fitted, distinct, calibration.fallback)[which, :, columns].T
    seconds, last = series.times.astype(np.int64), series.values[newest, columns]
    return Outlook(
        times=seconds[start] + series.step_s * np.arange(1, HORIZON + 1)[:, None],
        forecast=forecast,
        lower=np.maximum(forecast - stretch[:, None] * calibration.below, 0),
        upper=forecast + stretch[:, None] * calibration.above,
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
