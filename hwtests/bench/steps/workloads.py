"""The models that `bench step` times, each with the examples of one burst of steps."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fleet_core.arrays import Batch
from model_export.models.traffic import BATCH_SIZE, MODELS
from model_export.recipe import Recipe

STEPS = 32  # in one call, as a device takes them in a round
LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Workload:
    name: str
    recipe: Recipe
    batch_size: int

    def examples(self) -> Batch:
        """STEPS batches, drawn from the recipe's examples. Every rival gets the same ones."""
        tensors = {**self.recipe.inputs, **self.recipe.targets}
        held = len(next(iter(tensors.values())))
        rows = torch.randint(held, (STEPS * self.batch_size,), generator=torch.Generator().manual_seed(0))
        return {name: tensor[rows].numpy() for name, tensor in tensors.items()}


class Choice(nn.Module):
    """A logit over three modes, with a small learned term (Sifringer et al.'s L-MNL)."""

    def __init__(self) -> None:
        super().__init__()
        self.tastes = nn.Linear(9, 3, bias=False)
        self.learned = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 3))

    def forward(self, attributes: Tensor, traits: Tensor) -> Tensor:
        utilities: Tensor = self.tastes(attributes) + self.learned(traits)
        return utilities


def workloads() -> Iterator[Workload]:
    torch.manual_seed(0)
    inputs = {"attributes": torch.randn(256, 9), "traits": torch.randn(256, 12)}
    choices = {"choice": torch.randint(3, (256,))}
    yield Workload("tiny-choice", Recipe(Choice(), nn.functional.cross_entropy, inputs, choices), 8)
    for name in ("traffic-district", "traffic-mlp", "traffic-linear", "traffic-gru"):
        yield Workload(name, MODELS[name](), BATCH_SIZE)
