"""An ensemble that names a segment's travel mode, by stacking (after Mensah et al. 2022) over members of few weights.

Five members are votes that the device brings: three judges of how the segment moves, and two of the person's habits.
The others learn from how it deviates from each mode's profile: a logit, and on request a network.
"""

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from model_export.recipe import Recipe

MODES, JUDGES = 5, 3
FIRST_TRUST = (1.0, 1.0, 1.0, 0.5, 0.5)
TRUST_PACE = 0.5  # votes are larger than deviations, so their weights move more slowly
EXAMPLE_SEGMENTS = 8


class Ensemble(nn.Module):
    first_trust: Tensor

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.register_buffer("first_trust", torch.tensor(FIRST_TRUST)[:, None])
        self.trust = nn.Parameter(torch.zeros(len(FIRST_TRUST), 1))
        self.slopes = nn.Parameter(torch.zeros(MODES, features))
        self.constants = nn.Parameter(torch.zeros(MODES))
        self.network = None
        if hidden:
            last = nn.Linear(hidden, MODES, bias=False)
            nn.init.zeros_(last.weight)
            self.network = nn.Sequential(nn.Linear(MODES * features, hidden), nn.Tanh(), last)

    def forward(self, votes: Tensor, habits: Tensor, deviations: Tensor) -> Tensor:
        stacked = (torch.cat([votes, habits], dim=1) * (self.first_trust + TRUST_PACE * self.trust)).sum(1)
        logits: Tensor = stacked + (deviations * self.slopes).sum(2) + self.constants
        return logits if self.network is None else logits + self.network(deviations.flatten(1) / 2) / 2


def weighted_cross_entropy(logits: Tensor, mode: Tensor) -> Tensor:
    return -(mode * logits.log_softmax(1)).sum()


def ensemble(features: str = "speed", hidden: int = 0) -> Recipe:
    """The task names the `features`. With `hidden` units a network joins, which needs many people or no noise."""
    if not (isinstance(hidden, int) and 0 <= hidden <= 1024):
        raise InputError(f"options.hidden is {hidden!r}. Give a whole number from 0 to 1024")
    count = len(features.split())
    shapes = {"votes": (JUDGES, MODES), "habits": (2, MODES), "deviations": (MODES, count)}
    return Recipe(
        module=Ensemble(count, hidden),
        loss=weighted_cross_entropy,
        inputs={name: torch.randn(EXAMPLE_SEGMENTS, *shape) for name, shape in shapes.items()},
        targets={"mode": torch.rand(EXAMPLE_SEGMENTS, MODES)},
        optimizer="sgd",
        task="mode",
        settings={"features": features},
    )


MODELS = {"mode-ensemble": ensemble}
