"""What a device feeds a model of the whole network: an example is all of its sensors at one time."""

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from model_export.models.traffic.contract import FEATURES, HORIZON, LAGS, masked_l1
from model_export.recipe import Recipe

_EXAMPLES = 8


def window_recipe(
    module: nn.Module, sensors: int, personal: tuple[str, ...], nodes: tuple[str, ...] = ()
) -> Recipe:
    """The module takes `readings` (sensors, LAGS) and `present` (sensors,), which is 0 in an empty place.

    With the names of the network's `nodes`, it also takes `node` (sensors,): each sensor's place among them.
    """
    inputs: dict[str, Tensor] = {
        "readings": torch.randn(_EXAMPLES, sensors, LAGS),
        "present": (torch.arange(sensors) % 8 < 7).float().repeat(_EXAMPLES, 1),
    }
    settings: dict[str, int | float | str] = {
        "sensors": sensors,
        "features": FEATURES,
        "horizon": HORIZON,
        "windows": 1,
    }
    if nodes:
        inputs["node"] = (torch.arange(sensors) % len(nodes)).repeat(_EXAMPLES, 1)
        settings["nodes"] = "\n".join(nodes)
    shape = _EXAMPLES, sensors, HORIZON
    targets = {"change": torch.randn(shape), "weight": torch.rand(shape)}
    return Recipe(module, masked_l1, inputs, targets, personal, task="traffic", settings=settings)


def check_sizes(**sizes: tuple[object, int]) -> None:
    """Each option comes with its upper limit."""
    for name, (size, most) in sizes.items():
        if type(size) is not int or not 1 <= size <= most:
            raise InputError(f"options.{name} is {size!r}. Give a whole number from 1 to {most}")
