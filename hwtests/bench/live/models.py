"""The benchmarks' models, as recipes for the exporter."""

import torch

from hwtests.peers.flower_rounds.model import BATCH_SIZE, STEPS_EACH_WAY, Gru, masked_l1
from model_export.recipe import Recipe


def gru() -> Recipe:
    history, change, known = torch.randn(3, BATCH_SIZE, STEPS_EACH_WAY)
    return Recipe(Gru(), masked_l1, {"history": history}, {"change": change, "known": known})


def square(width: int = 100) -> Recipe:
    """A linear map of `width` squared weights."""
    x, y = torch.randn(2, 4, width)
    return Recipe(torch.nn.Linear(width, width, bias=False), torch.nn.functional.mse_loss, {"x": x}, {"y": y})
