"""A drive's time as the state of the roads, which is shared, times the driver's own model (after GOF-TTE).

The state is a product of space and time: each kind of road and each area has a usual pace, and its own answer to how
busy the hour is. It has a few hundred weights, where one for each road would drown in privacy noise.
"""

import torch
from torch import Tensor, nn

from model_export.recipe import Recipe

FIRST_LEVEL = 0.15  # real drives are slower than a map says
# A drive touches few kinds, areas and hours, so their weights take longer strides than the level's.
KIND_PACE, AREA_PACE, CLOCK_PACE, LEVEL_PACE = 2.0, 3.0, 2.5, 0.5
KNEE = 0.2  # of the loss, on a log scale: an errand on the way must not count as a jam
EXAMPLE_DRIVES = 8


class RoadState(nn.Module):
    def __init__(self, kinds: int, cells: int, bumps: int) -> None:
        super().__init__()
        self.level = nn.Parameter(torch.zeros(1))
        self.busy = nn.Parameter(torch.zeros(bumps))
        self.kinds = nn.Parameter(torch.zeros(2, kinds))
        self.areas = nn.Parameter(torch.zeros(2, cells))
        self.driver = nn.Parameter(torch.zeros(1 + kinds + cells + bumps))

    def forward(self, amounts: Tensor, areas: Tensor, clock: Tensor) -> Tensor:
        """In seconds."""
        busy = CLOCK_PACE * (clock * self.busy).sum(1, keepdim=True)
        roads = (amounts * (KIND_PACE * (self.kinds[0] + 2 * busy * self.kinds[1])).exp()).sum(1)
        place = AREA_PACE * (areas * (self.areas[0] + 2 * busy * self.areas[1])).sum(1)
        design = torch.cat(
            [torch.ones_like(busy), amounts / amounts.sum(1, keepdim=True), areas, clock], dim=1
        )
        stretch = FIRST_LEVEL + LEVEL_PACE * self.level + busy[:, 0] + place + (design * self.driver).sum(1)
        return roads * stretch.exp()


def robust_loss(predicted: Tensor, seconds: Tensor, weight: Tensor) -> Tensor:
    return (weight * KNEE * ((predicted / seconds).log() ** 2 + KNEE**2).sqrt()).sum()


def road_state(
    kinds: int = 13, cells: int = 100, bumps: int = 32, mapped: bool = False, cell_m: float = 2000.0
) -> Recipe:
    """The task gives every option."""
    shapes = {"amounts": kinds, "areas": cells, "clock": bumps}
    return Recipe(
        module=RoadState(kinds, cells, bumps),
        loss=robust_loss,
        inputs={name: (0.1 + torch.rand(EXAMPLE_DRIVES, width)) / width for name, width in shapes.items()},
        targets={"seconds": 0.5 + torch.rand(EXAMPLE_DRIVES), "weight": torch.rand(EXAMPLE_DRIVES)},
        personal=("driver",),
        optimizer="sgd",
        task="travel-time",
        settings={"mapped": int(mapped), "cell_m": float(cell_m)},
    )


MODELS = {"road-state": road_state}
