import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from edge_agent.daemon.settings import AgentSettings
from edge_agent.readings.pushed import Inlet
from edge_agent.readings.records import wall_seconds
from edge_agent.readings.store import Store
from fleet_core.settings import load_settings

START = datetime(2026, 3, 16)


class Site:
    """A store with a clock that the test sets. Steps count five minutes from START."""

    def __init__(self, folder, *overrides):
        self.folder, self.now = folder, START + timedelta(days=100)
        self.open(*overrides)

    def open(self, *overrides):
        self.settings = settings = load_settings(AgentSettings, None, overrides)
        self.store = Store(
            self.folder / "readings.db",
            settings.readings,
            settings.data,
            lambda: wall_seconds(self.now, None),
        )
        self.inlet = Inlet(self.store, settings.data, settings.readings.max_per_s)

    def cut_power(self, *overrides):
        self.store._database.close()
        self.open(*overrides)

    @staticmethod
    def at(step):
        return START + timedelta(minutes=5 * step)

    def push(self, *readings):
        """Each is (sensor, step, value)."""
        rows = [{"sensor": name, "time": self.at(step).isoformat(), "value": v} for name, step, v in readings]
        return self.inlet.take(json.dumps(rows).encode())

    def held(self):
        series = self.store.series()
        if series is None:
            return {}
        steps = (series.times - np.datetime64(START)) / np.timedelta64(5, "m")
        rows, columns = np.nonzero(np.isfinite(series.values))
        return {
            (series.sensors[column], steps[row].item()): round(series.values[row, column].item(), 3)
            for row, column in zip(rows, columns, strict=True)
        }


@pytest.fixture
def make_site(tmp_path):
    return lambda *overrides: Site(tmp_path, *overrides)


@pytest.fixture
def site(make_site):
    return make_site()
