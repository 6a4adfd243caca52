"""What a device feeds a traffic model, and the loss that it trains on."""

import copy
import dataclasses
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from model_export.recipe import Recipe

BATCH_SIZE = 128
LAGS = 12
HORIZON = 12
EXTRA_INPUTS = {"context": 22, "areas": 9}  # widths. A device builds those that the settings name
FEATURES = 118  # the device refuses a manifest that disagrees with the rows it builds


def masked_l1(forecast: Tensor, change: Tensor, weight: Tensor) -> Tensor:
    """Weighted mean absolute error. A missing target has weight 0."""
    return ((forecast - change).abs() * weight).mean()


def traffic_recipe(module: nn.Module, sensors: int, extras: Iterable[str] = ()) -> Recipe:
    """`extras` are among EXTRA_INPUTS. The areas come from the sums of a lockstep group."""
    widths = {name: EXTRA_INPUTS[name] for name in extras}
    inputs = {"features": torch.randn(BATCH_SIZE, FEATURES), "sensor": torch.arange(BATCH_SIZE) % sensors}
    settings = {"sensors": sensors, "features": FEATURES, "horizon": HORIZON, **widths}
    return Recipe(
        module=module,
        loss=masked_l1,
        inputs=inputs | {name: torch.randn(BATCH_SIZE, width) for name, width in widths.items()},
        targets={"change": torch.randn(BATCH_SIZE, HORIZON), "weight": torch.rand(BATCH_SIZE, HORIZON)},
        personal=("embedding",),
        task="traffic",
        settings=settings | ({"lockstep": 1} if "areas" in widths else {}),
    )


def complete(recipe: Recipe, sensors: int = 64) -> Recipe:
    """Checks a user's model against what a device feeds it, and adds the settings that a device asks for."""
    wanted = traffic_recipe(recipe.module, sensors, (name for name in recipe.inputs if name in EXTRA_INPUTS))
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
