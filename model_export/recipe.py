"""What the exporter needs to know about a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch


@dataclass(frozen=True)
class Recipe:
    """A module, its loss, and an example batch that shows names, types and shapes.

    The exporter calls `loss(module(*inputs.values()), *targets.values())`. The first axis of every
    tensor counts examples.
    """

    module: torch.nn.Module
    loss: Callable[..., torch.Tensor]
    inputs: Mapping[str, torch.Tensor]
    targets: Mapping[str, torch.Tensor]
    personal: tuple[str, ...] = ()  # parameters or submodules, by name, that never leave the device
    optimizer: Literal["adam", "sgd"] = "adam"
    weight_decay: float = 0.0
    task: str | None = None
    settings: Mapping[str, int | float | str] = field(default_factory=dict)  # told to the task on the device
