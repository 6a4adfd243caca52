"""The default forecaster, and its cross-device form, which also reads the means of other devices' areas."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from model_export.models.traffic.contract import EXTRA_INPUTS, FEATURES, traffic_recipe
from model_export.models.traffic.plain import Mlp
from model_export.recipe import Recipe


class Joined(nn.Module):
    """The perceptron, over several inputs side by side."""

    def __init__(self, sensors: int, features: int, width: int) -> None:
        super().__init__()
        self.body = Mlp(sensors, width, features)

    def forward(self, features: Tensor, sensor: Tensor, *more: Tensor) -> Tensor:
        change: Tensor = self.body(torch.cat([features, *more], dim=1), sensor)
        return change


def _recipe(sensors: int, width: int, weight_decay: float, *extras: str) -> Recipe:
    module = Joined(sensors, FEATURES + sum(EXTRA_INPUTS[name] for name in extras), width)
    recipe = traffic_recipe(module, sensors, extras)
    return replace(recipe, personal=("body.embedding",), weight_decay=weight_decay)


def district(sensors: int = 64, width: int = 80, weight_decay: float = 0.0) -> Recipe:
    """The default forecaster, for devices of up to `sensors` sensors. It reads nothing from other devices."""
    return _recipe(sensors, width, weight_decay, "context")


def mix(sensors: int = 64, width: int = 80, weight_decay: float = 0.0) -> Recipe:
    """The default forecaster, also fed one masked sum over its lockstep group at each time step."""
    return _recipe(sensors, width, weight_decay, "context", "areas")
