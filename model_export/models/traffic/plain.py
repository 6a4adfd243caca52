"""Forecasters over one row of features. Each maps a sensor's window to its changes from the last reading."""

import torch
from torch import Tensor, nn

from model_export.models.traffic.contract import FEATURES, HORIZON, LAGS, traffic_recipe
from model_export.models.traffic.parts import EMBEDDING, sensor_embedding, zeroed
from model_export.recipe import Recipe


class Mlp(nn.Module):
    """A perceptron over the features and the sensor's embedding, which also gates linear forecasts.

    The gates let it choose by situation between, say, staying put and returning to the usual reading.
    """

    def __init__(self, sensors: int, width: int = 80, features: int = FEATURES) -> None:
        super().__init__()
        self.embedding = sensor_embedding(sensors, EMBEDDING)
        self.entry = nn.Linear(features + EMBEDDING, width)
        self.middle = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        self.direct = nn.Linear(features, width)
        self.head = zeroed(width)

    def forward(self, features: Tensor, sensor: Tensor) -> Tensor:
        hidden = self.entry(torch.cat([features, self.embedding(sensor)], dim=1)).relu()
        hidden = hidden + self.middle(hidden).relu()
        change: Tensor = self.head(hidden + self.gate(hidden).sigmoid() * self.direct(features))
        return change


class Linear(nn.Module):
    """One linear map, and an offset for each sensor."""

    def __init__(self, sensors: int) -> None:
        super().__init__()
        self.embedding = sensor_embedding(sensors, HORIZON)
        self.head = zeroed(FEATURES)

    def forward(self, features: Tensor, sensor: Tensor) -> Tensor:
        change: Tensor = self.head(features) + self.embedding(sensor)
        return change


class Gru(nn.Module):
    """A GRU over the readings and their missing marks, joined with the other features."""

    def __init__(self, sensors: int, state: int = 32, width: int = 96) -> None:
        super().__init__()
        self.embedding = sensor_embedding(sensors, EMBEDDING)
        self.gru = nn.GRU(2, state, batch_first=True)
        self.join = nn.Linear(state + FEATURES - 2 * LAGS + EMBEDDING, width)
        self.head = zeroed(width)

    def forward(self, features: Tensor, sensor: Tensor) -> Tensor:
        readings, marks, others = torch.split(features, [LAGS, LAGS, FEATURES - 2 * LAGS], dim=1)
        _, state = self.gru(torch.stack([readings, marks], dim=2))
        hidden = self.join(torch.cat([state[0], others, self.embedding(sensor)], dim=1)).relu()
        change: Tensor = self.head(hidden)
        return change


def mlp(sensors: int = 64) -> Recipe:
    """A perceptron over the 118 features, for devices of up to `sensors` sensors."""
    return traffic_recipe(Mlp(sensors), sensors)


def linear(sensors: int = 64) -> Recipe:
    """The smallest forecaster, for weak boards and strong privacy noise."""
    return traffic_recipe(Linear(sensors), sensors)


def gru(sensors: int = 64) -> Recipe:
    """A recurrent forecaster."""
    return traffic_recipe(Gru(sensors), sensors)
