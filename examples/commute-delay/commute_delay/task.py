"""How late will my commute be? Each person's own trips stay on their device."""

import numpy as np
import pandas as pd

import wayside


class Commutes(wayside.Examples):
    def measure(self, output, batch):
        return {"mae": np.abs(output - batch["delay"])}

    def baselines(self, batch):
        return {"always_on_time": np.zeros_like(batch["delay"])}


class CommuteDelay(wayside.Task):
    name = "commute-delay"
    headline = "mae"
    model = "model.py:build"
    defaults = {"rounds": 10, "training.learning_rate": 0.1, "server.noise_limit": 1}

    def read(self, settings):
        table = pd.concat(pd.read_csv(path) for path in settings.paths).sort_values("day")
        return wayside.Dataset({str(person): trips for person, trips in table.groupby("person")})

    def prepare(self, trips, context):
        arrays = {"trip": trips[["km", "rain", "rush_hour"]] / [10, 1, 1], "delay": trips["delay_min"]}
        batch = {name: np.asarray(values, np.float32) for name, values in arrays.items()}
        return Commutes(wayside.Parts.in_order(batch, context.testing))
