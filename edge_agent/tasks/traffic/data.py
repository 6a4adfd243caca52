"""One device's traffic records, as training examples, validation scores and forecasts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_agent.intake.series import Series
from edge_agent.tasks.task import Predict, Score
from edge_agent.tasks.traffic.areas import AREA_FEATURES, SILENT_SHARE, Areas, Heard
from edge_agent.tasks.traffic.baselines import newest_readings
from edge_agent.tasks.traffic.cleaning import clean
from edge_agent.tasks.traffic.context import CONTEXT, Context
from edge_agent.tasks.traffic.features import FEATURES, GAIN, Features
from edge_agent.tasks.traffic.scoring import HORIZON, Split, target_steps, thinned
from edge_agent.tasks.traffic.vicinity import Vicinity
from edge_agent.tasks.traffic.windows import Windows
from fleet_core.arrays import Batch, Flags, Floats, Indices
from fleet_core.artifact.folder import Artifact, load_artifact
from fleet_core.errors import InputError

_CHUNK = 4096  # examples in one call of the model
_CALIBRATION_ORIGINS = 1000
_SENSOR_TOLERANCE = 1.25  # one sensor's validation error is noisy, so it must lose clearly


class HasSettings(Protocol):
    """The part of an artifact's manifest that this task reads."""

    @property
    def settings(self) -> Mapping[str, int | float | str]: ...


class TrafficData:
    """The sensors of one device. An example is one sensor's window.

    `graph` (N, N) holds closeness weights among these sensors. With `isolated`, each example is built from
    its own sensor's records alone.
    """

    def __init__(
        self,
        series: Series,
        graph: Floats | None,
        manifest: HasSettings,
        *,
        split: Split | None = None,
        isolated: bool = False,
    ) -> None:
        _check_fit(series, graph, manifest.settings)
        self.series = series
        self.split = split or Split.of(len(series.values))
        self.isolated = isolated
        self._cleaned = clean(series.values, series.step_s, self.split.train_end)
        self._features = Features(
            series, self._cleaned.readings, graph, self.split.train_end, isolated, self._cleaned.first_days
        )
        tracks, train_end, settings = self._features.tracks, self.split.train_end, manifest.settings
        neighbours = int(settings.get("vicinity", 0))
        self.vicinity = Vicinity(tracks, graph, neighbours, train_end, isolated) if neighbours else None
        self._context = Context(tracks, self._cleaned, train_end, isolated) if "context" in settings else None
        self._areas = Areas(None, tracks, self._features.clock, train_end) if "areas" in settings else None
        self._newest = newest_readings(series.values)
        self._training = _windows_with_targets(self._cleaned.readings, self.split.train)
        self._validation = _windows_with_targets(series.values.T, self.split.validation)
        # Busy roads weigh more, as they do in an error in the data's unit.
        level, trained = self._cleaned.level, self._cleaned.ready == 0
        pooled = trained.any() and not isolated
        self._weight = level / level[trained].mean() if pooled else np.ones_like(level)
        self.aligned = (  # for a model whose example is all sensors at one time
            Windows(self, tracks, self._cleaned, self._weight, settings) if "windows" in settings else None
        )

    @property
    def examples(self) -> int:
        """How many training windows have a target."""
        return -(-len(self._training) // (self.subjects if self.aligned else 1))

    @property
    def subjects(self) -> int:
        """How many sensors there are."""
        return len(self.series.sensors)

    @property
    def heard_before(self) -> Flags | None:
        """(T + 1,) by origin: whether other devices' areas are known. None if the model does not read them."""
        return self._areas.known if self._areas else None

    def hear(self, heard: Heard | None) -> None:
        """Gives a model that reads other devices' areas what the group has summed. Others ignore it."""
        if self._areas and not self.isolated:
            self._areas = Areas(heard, self._features.tracks, self._features.clock, self.split.train_end)

    def inputs(self, sensors: Indices, origins: Indices) -> Batch:
        """What the model is fed: the features, and whatever else its manifest asks for."""
        inputs: dict[str, NDArray[Any]] = {
            "features": self._features.rows(sensors, origins),
            "sensor": sensors,
        }
        last = self._features.last(sensors, origins)
        if self._context:
            inputs["context"] = self._context.rows(sensors, origins, last)
        if self._areas:
            inputs["areas"] = self._areas.rows(sensors, origins, last)
        return {**inputs, **self.vicinity.inputs(sensors, origins)} if self.vicinity else inputs

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        """`count` training examples, drawn with replacement. With none to draw, they carry no weight."""
        if self.aligned:
            return self.aligned.sample(count, rng)
        if not self.examples:
            return self._examples(np.zeros(count, np.int64))
        examples = self._examples(self._training[rng.integers(self.examples, size=count)])
        if self._areas:
            examples["areas"][rng.random(count) < SILENT_SHARE] = 0
        return examples

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        """At most `each` distinct training examples of every sensor."""
        if not self.isolated:
            raise ValueError("examples mix sensors' records unless TrafficData is built with isolated=True")
        starts = np.arange(1, self.subjects) * len(self.series.values)
        own = np.split(self._training, np.searchsorted(self._training, starts))
        drawn = [rng.choice(windows, min(each, len(windows)), replace=False) for windows in own]
        return self._examples(np.concatenate(drawn))

    def score(self, predict: Predict, limit: int) -> Score | None:
        """Validation MAE of the model and of the last value. A NaN from the model scores infinity."""
        total = len(self._validation)
        if min(total, limit) < 1:
            return None
        chosen = np.random.default_rng(0).choice(total, min(total, limit), replace=False)
        sensors, origins = self._unpack(self._validation[chosen])
        truth = self.series.values[target_steps(origins), sensors[:, None]]
        known = np.isfinite(truth)
        error = float(np.abs(self._predict(predict, sensors, origins) - truth)[known].mean())
        baseline = float(np.abs(self._newest[origins, sensors, None] - truth)[known].mean())
        return Score(error if np.isfinite(error) else np.inf, baseline)

    def forecast(self, predict: Predict, origins: Indices, fallback: Flags | None = None) -> Floats:
        """(origins, HORIZON, sensors) in the data's unit, never NaN. Origin T forecasts past the end.

        The last value stands in where `fallback` (from `calibrate`) is set, and where the model fails.
        """
        origins = np.asarray(origins, np.int64)
        if len(origins) and not 0 <= origins.min() <= origins.max() <= len(self.series.values):
            raise ValueError(f"origins must lie from 0 to {len(self.series.values)}")
        sensors = np.tile(np.arange(self.subjects), len(origins))
        rows = self._predict(predict, sensors, np.repeat(origins, self.subjects))
        forecast = rows.reshape(len(origins), self.subjects, HORIZON).transpose(0, 2, 1).copy()
        unfit = ~np.isfinite(forecast) if fallback is None else ~np.isfinite(forecast) | fallback
        np.copyto(forecast, np.maximum(self._newest[origins, None], self._cleaned.floor), where=unfit)
        return forecast

    def calibrate(self, predict: Predict) -> Flags:
        """(HORIZON, sensors): where the last value beat the model on the validation part.

        That is every horizon at which it won over the whole device, and every sensor on which it won clearly.
        """
        origins = thinned(self.split.validation, _CALIBRATION_ORIGINS)
        truth = self.series.values[target_steps(origins)]
        known = np.isfinite(truth)
        model = np.abs(self.forecast(predict, origins) - truth).sum(axis=0, where=known)
        baseline = np.abs(self._newest[origins, None] - truth).sum(axis=0, where=known)
        sensors = model.sum(axis=0) > _SENSOR_TOLERANCE * baseline.sum(axis=0)
        horizons = model[:, ~sensors].sum(axis=1) > baseline[:, ~sensors].sum(axis=1)
        fallback: Flags = horizons[:, None] | sensors
        return fallback

    def _unpack(self, windows: Indices) -> tuple[Indices, Indices]:
        return np.divmod(windows, len(self.series.values))

    def _examples(self, windows: Indices) -> Batch:
        sensors, origins = self._unpack(windows)
        targets = sliding_window_view(self._cleaned.readings.ravel(), HORIZON)[windows]
        change = GAIN * (targets - self._features.last(sensors, origins)[:, None])
        missing = np.isnan(change)
        change[missing] = 0
        weight = ~missing * self._weight[sensors, None]
        return {**self.inputs(sensors, origins), "change": change, "weight": weight}

    def _predict(self, predict: Predict, sensors: Indices, origins: Indices) -> Floats:
        """(examples, HORIZON) in the data's unit; NaN where the model fails."""
        forecast = np.empty((len(sensors), HORIZON), np.float32)
        if self.aligned:
            forecast[:] = self.aligned.changes(predict, sensors, origins) / GAIN
        else:
            for start in range(0, len(sensors), _CHUNK):
                chunk = slice(start, start + _CHUNK)
                forecast[chunk] = predict(self.inputs(sensors[chunk], origins[chunk]))[:, :HORIZON] / GAIN
        forecast += self._features.last(sensors, origins)[:, None]
        with np.errstate(over="ignore"):
            forecast *= self._cleaned.level[sensors, None]
        forecast[np.isinf(forecast)] = np.nan  # or the floor would hide minus infinity
        unscaled = origins <= self._cleaned.ready[sensors]
        forecast[unscaled] = self._newest[origins[unscaled], sensors[unscaled], None]
        return np.maximum(forecast, self._cleaned.floor[sensors, None], out=forecast)


def _windows_with_targets(readings: Floats, origins: Indices) -> Indices:
    """The windows that have a target, each as its origin's index in flattened `readings` (N, T)."""
    wanted = np.zeros(readings.shape, bool)
    known = np.isfinite(readings)
    for ahead in range(HORIZON):
        wanted[:, origins] |= known[:, origins + ahead]
    return np.flatnonzero(wanted)


def load_traffic_model(folder: Path) -> Artifact:
    """A trained artifact, to serve sensors that it may never have seen."""
    artifact = load_artifact(folder)
    if "sensors" not in artifact.manifest.settings or artifact.manifest.task not in (None, "traffic"):
        raise InputError(f"{folder}: not a traffic model. Give the artifact folder of a traffic run")
    return artifact


def trained_isolated(artifact: Artifact) -> bool:
    """A model that clips per example has only ever seen zeros for other sensors, so it must get them still."""
    return "clipped" in artifact.graphs


def _check_fit(series: Series, graph: Floats | None, settings: Mapping[str, int | float | str]) -> None:
    sensors = len(series.sensors)
    wanted = {"features": FEATURES, "horizon": HORIZON, "context": CONTEXT, "areas": AREA_FEATURES}
    found = {"context": CONTEXT, "areas": AREA_FEATURES, **settings}
    if any(found.get(name) != size for name, size in wanted.items()):
        raise InputError(
            f"the model was not exported for this agent's traffic task ({FEATURES} features in, {HORIZON} "
            "steps out); export it again with this version of Wayside"
        )
    if sensors > int(settings["sensors"]):
        raise InputError(
            f"this device has {sensors} sensors but the model has room for {settings['sensors']}; "
            f"export it for at least {sensors} sensors"
        )
    if graph is not None and graph.shape != (sensors, sensors):
        raise InputError(
            f"the graph has shape {graph.shape} but this device has {sensors} sensors; "
            "give one row and one column for each sensor"
        )
