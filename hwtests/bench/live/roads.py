"""`los_loop` as windows for the benchmark's GRU: each device's training examples, and a validation MAE."""

from pathlib import Path

import numpy as np

from edge_agent.intake.reader import read_series
from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.traffic.scoring import Split, target_steps
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats, Indices
from hwtests.peers.flower_rounds.model import STEPS_EACH_WAY

VALIDATION_WINDOWS = 4096


class Roads:
    def __init__(self, path: Path) -> None:
        values = read_series([path], DataSettings()).values
        self._split = Split.of(len(values))
        trained = values[: self._split.train_end]
        self._spread = float(np.nanstd(trained))
        self._scaled = ((values - np.nanmean(trained)) / self._spread).astype(np.float32)
        rng = np.random.default_rng(0)
        origins = rng.choice(self._split.validation, VALIDATION_WINDOWS)
        self._validation = self._windows(origins, rng.integers(values.shape[1], size=VALIDATION_WINDOWS))

    def write(self, folder: Path, devices: int, empty: bool = False) -> list[Path]:
        """Shares the sensors out, and writes all of each device's training windows, or none."""
        paths = []
        for number, own in enumerate(np.array_split(np.arange(self._scaled.shape[1]), devices)):
            origins, sensors = np.meshgrid(self._split.train[: 0 if empty else None], own)
            paths.append(folder / f"{'empty' if empty else 'records'}-{number}.npz")
            np.savez(paths[-1], allow_pickle=False, **self._windows(origins.ravel(), sensors.ravel()))
        return paths

    def mae(self, engine: Engine, weights: Floats) -> float:
        """In the data's unit, on validation windows of all sensors."""
        return self._mae(engine.predict(weights, self._validation))

    @property
    def last_value_mae(self) -> float:
        return self._mae(np.zeros_like(self._validation["change"]))

    def _mae(self, change: Floats) -> float:
        errors = np.abs(change - self._validation["change"])
        return self._spread * float(np.average(errors, weights=self._validation["known"]))

    def _windows(self, origins: Indices, sensors: Indices) -> Batch:
        ahead = target_steps(origins)
        history = self._scaled[ahead - STEPS_EACH_WAY, sensors[:, None]]
        change = self._scaled[ahead, sensors[:, None]] - history[:, -1:]
        known = np.isfinite(change).astype(np.float32)
        return {"history": np.nan_to_num(history), "change": np.nan_to_num(change), "known": known}
