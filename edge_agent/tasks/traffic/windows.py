"""Examples for a model of the whole network: all of a device's sensors at one time, aligned with other devices'."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_agent.tasks.task import FRESH, KEYS, Predict, Score
from edge_agent.tasks.traffic.baselines import newest_readings
from edge_agent.tasks.traffic.cleaning import Cleaned
from edge_agent.tasks.traffic.features import GAIN
from edge_agent.tasks.traffic.scoring import HORIZON, LAGS, target_steps
from edge_agent.tasks.traffic.tracks import Track
from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.errors import InputError

if TYPE_CHECKING:
    from edge_agent.tasks.traffic.data import TrafficData


class Windows:
    """A window's key is the time of its first target, in steps since 1970."""

    def __init__(
        self,
        data: "TrafficData",
        tracks: Floats,
        cleaned: Cleaned,
        weight: Floats,
        settings: Mapping[str, int | float | str],
    ) -> None:
        """`weight` (N,) is each sensor's in the loss."""
        if data.isolated:
            raise InputError("this model's examples mix sensors, so privacy.unit cannot be subject")
        self._series, self._split, self._room = data.series, data.split, int(settings["sensors"])
        self._filled, self._cleaned, self._weight = tracks[:, Track.READING], cleaned, weight
        steps = self._series.times.astype("datetime64[s]").astype(np.int64) // self._series.step_s
        self._keys = np.concatenate([steps[:1], steps + 1])  # by origin
        self._nodes = _places(self._series.sensors, str(settings["nodes"])) if "nodes" in settings else None

    def extent(self, part: Literal["train", "validation"]) -> tuple[int, int]:
        origins = self._split.train if part == "train" else self._split.validation
        return (int(self._keys[origins[0]]), int(self._keys[origins[-1]]) + 1) if len(origins) else (0, 0)

    def keys_for(self, examples: int) -> int:
        return max(examples // self._room, 1)

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        return self.examples_at(self._keys[rng.choice(self._split.train, count)])

    def examples_at(self, keys: Indices) -> Batch:
        origins = self._origins(keys)
        usable = (self._keys[origins] == keys) & np.isin(origins, self._split.train)
        targets = self._cleaned.readings[:, target_steps(np.where(usable, origins, 0))].transpose(1, 0, 2)
        change = GAIN * (targets - self._filled[:, origins + LAGS - 1].T[:, :, None])
        known = np.isfinite(change) & usable[:, None, None]
        own = {"change": np.where(known, change, 0), "weight": known * self._weight[:, None]}
        return {**self.inputs_at(keys), **{name: self._padded(array) for name, array in own.items()}}

    def inputs_at(self, keys: Indices) -> Batch:
        """At a time that the device has no step for, its sensors read their usual level."""
        origins = self._origins(keys)
        held = self._keys[origins] == keys
        readings = GAIN * (self._filled[:, origins[:, None] + np.arange(LAGS)].transpose(1, 0, 2) - 1)
        present = np.ones(readings.shape[:2], np.float32)
        inputs = {"readings": np.nan_to_num(readings) * held[:, None, None], "present": present}
        if self._nodes is not None:
            inputs["node"] = np.tile(self._nodes, (len(keys), 1))
        fresh = held & (np.isfinite(self._series.values[origins - 1]).mean(axis=1) >= 0.5)
        return {name: self._padded(array) for name, array in inputs.items()} | {KEYS: keys, FRESH: fresh}

    def changes(self, predict: Predict, sensors: Indices, origins: Indices) -> Floats:
        """(examples, HORIZON) in the model's unit, from one call on the distinct origins."""
        distinct, which = np.unique(origins, return_inverse=True)
        if not len(distinct):
            return np.empty((0, HORIZON), np.float32)
        return np.asarray(predict(self.inputs_at(self._keys[distinct]))[which, sensors])

    def score_at(self, predict: Predict, keys: Indices) -> Score | None:
        """Against the readings as they came, as `TrafficData.score` is."""
        changes, origins = predict(self.inputs_at(keys)), self._origins(keys)
        usable = (self._keys[origins] == keys) & np.isin(origins, self._split.validation)
        origins, values = origins[usable], self._series.values
        truth = values[target_steps(origins)]
        if not (known := np.isfinite(truth) & (origins[:, None, None] > self._cleaned.ready)).any():
            return None
        last = self._filled[:, origins + LAGS - 1].T[:, None]
        forecast = (last + changes[usable, : last.shape[2]].transpose(0, 2, 1) / GAIN) * self._cleaned.level
        error = float(np.abs(np.maximum(forecast, self._cleaned.floor) - truth)[known].mean())
        baseline = float(np.abs(newest_readings(values)[origins, None] - truth)[known].mean())
        return Score(error if np.isfinite(error) else np.inf, baseline)

    def _origins(self, keys: Indices) -> Indices:
        return np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)

    def _padded(self, array: NDArray[Any]) -> NDArray[Any]:
        """From the device's sensors, on the second axis, to the model's room."""
        widths = [(0, 0), (0, self._room - array.shape[1]), *[(0, 0)] * (array.ndim - 2)]
        return np.pad(array, widths)


def _places(sensors: tuple[str, ...], nodes: str) -> Indices:
    places = {name: place for place, name in enumerate(nodes.split("\n"))}
    if unknown := [name for name in sensors if name not in places]:
        raise InputError(f"the model's road graph has no sensor {unknown[0]!r}. Export it with one that does")
    return np.array([places[name] for name in sensors], np.int64)
