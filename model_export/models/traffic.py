"""Traffic forecasters. Each maps one sensor's window to its changes from the last reading.

Every output layer starts at zero, so an untrained model is exactly the last-value forecast.
"""

import copy
import dataclasses

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from model_export.recipe import Recipe

BATCH_SIZE = 128
LAGS = 12
HORIZON = 12
FEATURES = 118  # the device refuses a manifest that disagrees with the rows it builds
EMBEDDING = 8


def _zeroed(inputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, HORIZON)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _embedding(sensors: int, width: int) -> nn.Embedding:
    """Starts at zero, so that a sensor without training data is served as an average one."""
    embedding = nn.Embedding(sensors, width)
    nn.init.zeros_(embedding.weight)
    return embedding


class Mlp(nn.Module):
    """A perceptron over the features and the sensor's embedding, which also gates linear forecasts.

    The gates let it choose by situation between, say, staying put and returning to the usual reading.
    """

    def __init__(self, sensors: int, width: int = 80) -> None:
        super().__init__()
        self.embedding = _embedding(sensors, EMBEDDING)
        self.entry = nn.Linear(FEATURES + EMBEDDING, width)
        self.middle = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        self.direct = nn.Linear(FEATURES, width)
        self.head = _zeroed(width)

    def forward(self, features: Tensor, sensor: Tensor) -> Tensor:
        hidden = self.entry(torch.cat([features, self.embedding(sensor)], dim=1)).relu()
        hidden = hidden + self.middle(hidden).relu()
        change: Tensor = self.head(hidden + self.gate(hidden).sigmoid() * self.direct(features))
        return change


class Linear(nn.Module):
    """One linear map, and an offset for each sensor."""

    def __init__(self, sensors: int) -> None:
        super().__init__()
        self.embedding = _embedding(sensors, HORIZON)
        self.head = _zeroed(FEATURES)

    def forward(self, features: Tensor, sensor: Tensor) -> Tensor:
        change: Tensor = self.head(features) + self.embedding(sensor)
        return change


class Gru(nn.Module):
    """A GRU over the readings and their missing marks, joined with the other features."""

    def __init__(self, sensors: int, state: int = 32, width: int = 96) -> None:
        super().__init__()
        self.embedding = _embedding(sensors, EMBEDDING)
        self.gru = nn.GRU(2, state, batch_first=True)
        self.join = nn.Linear(state + FEATURES - 2 * LAGS + EMBEDDING, width)
        self.head = _zeroed(width)

    def forward(self, features: Tensor, sensor: Tensor) -> Tensor:
        readings, marks, others = torch.split(features, [LAGS, LAGS, FEATURES - 2 * LAGS], dim=1)
        _, state = self.gru(torch.stack([readings, marks], dim=2))
        hidden = self.join(torch.cat([state[0], others, self.embedding(sensor)], dim=1)).relu()
        change: Tensor = self.head(hidden)
        return change


def masked_l1(forecast: Tensor, change: Tensor, weight: Tensor) -> Tensor:
    """Weighted mean absolute error. A missing target has weight 0."""
    return ((forecast - change).abs() * weight).mean()


def _recipe(module: nn.Module, sensors: int) -> Recipe:
    return Recipe(
        module=module,
        loss=masked_l1,
        inputs={"features": torch.randn(BATCH_SIZE, FEATURES), "sensor": torch.arange(BATCH_SIZE) % sensors},
        targets={"change": torch.randn(BATCH_SIZE, HORIZON), "weight": torch.rand(BATCH_SIZE, HORIZON)},
        personal=("embedding",),
        task="traffic",
        settings={"sensors": sensors, "features": FEATURES, "horizon": HORIZON},
    )


def complete(recipe: Recipe, sensors: int = 64) -> Recipe:
    """Checks a user's model against what a device feeds it, and adds the settings that a device asks for."""
    wanted = _recipe(recipe.module, sensors)
    for kind, ports, offered in (
        ("input", recipe.inputs, wanted.inputs),
        ("target", recipe.targets, wanted.targets),
    ):
        for name, tensor in ports.items():
            like = offered.get(name)
            if like is None or (tensor.shape[1:], tensor.dtype) != (like.shape[1:], like.dtype):
                choices = ", ".join(f"{key!r} as {_describe(one)}" for key, one in offered.items())
                raise InputError(
                    f"its {kind} {name!r} is {_describe(tensor)}. A device gives {choices}. Use those"
                )
    settings = {**wanted.settings, **recipe.settings}
    rows = {name: tensor[:2].clone() for name, tensor in recipe.inputs.items()}
    if "sensor" in rows:
        rows["sensor"][:] = int(settings["sensors"]) - 1
    try:
        with torch.no_grad():
            shape = tuple(copy.deepcopy(recipe.module)(*rows.values()).shape[1:])
    except IndexError:
        raise InputError(
            f"the model has no room for {settings['sensors']} sensors. Give its function a `sensors` argument, "
            "and size the embedding by it"
        ) from None
    except Exception:  # the exporter runs the model next, and words its faults
        shape = (HORIZON,)
    if shape != (HORIZON,):
        raise InputError(f"the model returns the shape {shape} for each example. Return {HORIZON} changes")
    return dataclasses.replace(recipe, settings=settings)


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} ({', '.join(['batch', *map(str, tensor.shape[1:])])})"


def mlp(sensors: int = 64) -> Recipe:
    """The default forecaster, for devices of up to `sensors` sensors."""
    return _recipe(Mlp(sensors), sensors)


def linear(sensors: int = 64) -> Recipe:
    """The smallest forecaster, for weak boards and strong privacy noise."""
    return _recipe(Linear(sensors), sensors)


def gru(sensors: int = 64) -> Recipe:
    """A recurrent forecaster."""
    return _recipe(Gru(sensors), sensors)


MODELS = {"traffic-mlp": mlp, "traffic-linear": linear, "traffic-gru": gru}
