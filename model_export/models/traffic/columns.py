"""Where each kind of feature lies in a device's row, and the extra inputs of graph models."""

import dataclasses

import torch
from torch import Tensor

from fleet_core.errors import InputError
from model_export.models.traffic.contract import BATCH_SIZE, LAGS
from model_export.recipe import Recipe

WIDTHS = {
    "readings": LAGS,  # as differences from the last one
    "missing": LAGS,
    "usual": 27,
    "weekly": 14,
    "latest": 7,
    "drift": 1,
    "leaders": 20,
    "level": 1,  # the last reading against the sensor's level
    "clock": 12,
    "outside": 8,
    "district": 4,
}
NODE_WIDTHS = (LAGS, LAGS, 1)  # of a node in `around`: its readings, their mean over the graph, its usual


def columns(features: Tensor) -> dict[str, Tensor]:
    return dict(zip(WIDTHS, features.split(list(WIDTHS.values()), dim=1), strict=True))


def with_vicinity(recipe: Recipe, neighbours: int) -> Recipe:
    """Asks the device for `around` and `links`: the sensor and its nearest neighbours, the sensor first."""
    nodes = 1 + neighbours
    links = (torch.rand(BATCH_SIZE, nodes, nodes) - 0.3).relu() + torch.eye(nodes)
    inputs = {**recipe.inputs, "around": torch.randn(BATCH_SIZE, nodes, sum(NODE_WIDTHS)), "links": links}
    return dataclasses.replace(recipe, inputs=inputs, settings={**recipe.settings, "vicinity": neighbours})


def check_sizes(**sizes: tuple[object, int]) -> None:
    """Each option's value, and the most that it may be."""
    for name, (size, most) in sizes.items():
        if isinstance(size, bool) or not isinstance(size, int) or not 1 <= size <= most:
            raise InputError(f"options.{name} = {size!r}: give a whole number from 1 to {most}")
