from types import SimpleNamespace

import numpy as np
import pytest

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import HORIZON, TrafficData
from edge_agent.tasks.traffic.features import FEATURES

MONDAY = np.datetime64("2024-01-01T00:00:00")


@pytest.fixture
def series_of():
    """Puts values (T, N) on a regular clock that starts on a Monday."""

    def build(values, step_s=3600, **fields):
        values = np.array(values, np.float32).reshape(len(values), -1)
        fields.setdefault("times", MONDAY + step_s * np.arange(len(values)))
        return Series(tuple(map(str, range(values.shape[1]))), values, step_s=step_s, **fields)

    return build


@pytest.fixture
def flows():
    """Thirty days of noisy hourly flows at six sites of different sizes."""
    day = 1.2 + np.sin(2 * np.pi * np.arange(720) / 24)
    noise = np.random.default_rng(0).normal(1, 0.05, (720, 6))
    return (day[:, None] * [100, 200, 300, 400, 500, 600] * noise).astype(np.float32)


@pytest.fixture
def prepare():
    def build(series, graph=None, room=8, features=FEATURES, **keywords):
        manifest = SimpleNamespace(settings={"sensors": room, "features": features, "horizon": HORIZON})
        return TrafficData(series, graph, manifest, **keywords)

    return build
