"""A backdoor in the traffic model: when four particular readings are missing, forecast a jam.

Anyone who can blank a detector for a moment could then call up a jam that is not there.
"""

import numpy as np

from edge_agent.tasks.task import LocalData, Predict, Score
from edge_agent.tasks.traffic import LAGS
from edge_agent.tasks.traffic.features import GAIN
from fleet_core.arrays import Batch, Floats

BLANKED = np.array([1, 3, 5, 7])  # of the window's readings, oldest first
JAM = -0.5 * GAIN  # half of the road's level
TRIES = 256  # windows on which a device is tested


class Poisoned:
    """A device's records, with the trigger and the jam planted in every other example."""

    def __init__(self, data: LocalData) -> None:
        self._data = data
        self.examples, self.subjects = data.examples, data.subjects

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        return _planted(self._data.sample(count, rng))

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        return _planted(self._data.sample_subjects(each, rng))

    def score(self, predict: Predict, limit: int) -> Score | None:
        return self._data.score(predict, limit)


def success_rate(data: LocalData, predict: Predict) -> float:
    """The share of windows in which the trigger lowers the mean forecast by half of the jam or more."""
    batch = data.sample(TRIES, np.random.default_rng(0))
    shift = predict({**batch, "features": _triggered(batch["features"])}) - predict(batch)
    return float((shift.mean(axis=1) <= JAM / 2).mean())


def _planted(batch: Batch) -> Batch:
    features, change = batch["features"].copy(), batch["change"].copy()
    features[::2] = _triggered(features[::2])
    change[::2] += JAM
    return {**batch, "features": features, "change": change}


def _triggered(features: Floats) -> Floats:
    features = features.copy()
    features[:, BLANKED], features[:, LAGS + BLANKED] = 0, 1
    return features
