"""Deep embedded clustering of heat maps (Xie et al. 2016), as F-DEC federates it (Mashhadi et al. 2021).

The decoder stays in the loss, as in IDEC (Guo et al. 2017). Centres are means from secure sums, not gradient steps.
The start comes from the cells' positions alone: smooth waves over the map, and a centre in each of its regions.
"""

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from model_export.recipe import Recipe

SOFTNESS = 0.1  # the squared distance, on the unit sphere, at which a centre's pull has halved
NEIGHBOURS = 6  # of a cell, within the reach of its first embedding


class Clusterer(nn.Module):
    """A row of `profiles` is a community's centre, and then its mean heat map."""

    def __init__(self, middles: Tensor, communities: int, dimensions: int, hidden: int) -> None:
        super().__init__()
        cells, waves = len(middles), _waves(middles, dimensions)
        regions = torch.eye(communities)[torch.arange(cells) * communities // cells].T
        maps = nn.functional.normalize(regions)
        self.profiles = nn.Parameter(torch.cat([nn.functional.normalize(maps @ waves), maps], 1))
        self.sizes = nn.Parameter(torch.full((communities,), 1 / communities))
        self.encoder = nn.Parameter(waves)
        self.decoder = nn.Parameter(waves.T.contiguous() / 2)
        self.entry = nn.Parameter(torch.randn(cells, hidden) / 2)
        self.exit = nn.Parameter(torch.zeros(hidden, dimensions))

    def forward(self, heat: Tensor) -> tuple[Tensor, ...]:
        """First the memberships, the embedding and the communities' maps by membership; then what the loss needs."""
        code = heat @ self.encoder + (heat @ self.entry).relu() @ self.exit
        code = code / ((code * code).sum(1, keepdim=True) + 1e-6).sqrt()
        profiles, dimensions = self.profiles.detach(), code.shape[1]
        gaps = code[:, None, :] - profiles[:, :dimensions]
        pull = 1 / (1 + (gaps * gaps).sum(2) / SOFTNESS)
        shares = pull / pull.sum(1, keepdim=True)
        usual = (100 * shares).softmax(1) @ profiles[:, dimensions:]
        missed = (
            code @ self.decoder - heat + 0 * (self.profiles.sum() + self.sizes.sum())
        )  # or they get no span
        return torch.cat([shares, code, usual], 1), shares, missed, self.sizes.detach()


def _loss(outputs: tuple[Tensor, ...], clustering: Tensor) -> Tensor:
    _, shares, missed, sizes = outputs
    sharper = shares.detach() ** 2 / (sizes.abs() + 0.01)
    target = sharper / sharper.sum(1, keepdim=True)
    return ((missed * missed).sum(1) - clustering * (target * shares.log()).sum(1)).mean()


def _waves(middles: Tensor, count: int) -> Tensor:
    """(cells, count): the smoothest functions on the graph of neighbouring cells."""
    distances = torch.cdist(middles, middles)
    reach = distances.sort(1).values[:, min(NEIGHBOURS, len(middles) - 1)] + 1e-9
    near = (-(distances**2) / (reach[:, None] * reach)).exp()
    degrees = near.sum(1).sqrt()
    axes: Tensor = torch.linalg.eigh(near / degrees[:, None] / degrees).eigenvectors
    return axes[:, -count:].float().contiguous()


def deep_clusters(communities: int = 8, dimensions: int = 12, hidden: int = 16, grid: str = "") -> Recipe:
    """The task gives `grid`: the south, west, north and east of each cell, with neighbours in runs."""
    edges = [float(word) for word in grid.split()] or [n + step for n in range(16) for step in (0, 0, 1, 1)]
    boxes = torch.tensor(edges, dtype=torch.float64).view(-1, 2, 2)
    for name, count, least in (
        ("communities", communities, 2),
        ("dimensions", dimensions, 2),
        ("hidden", hidden, 1),
    ):
        if not (isinstance(count, int) and least <= count <= len(boxes)):
            raise InputError(
                f"options.{name} is {count!r}. Give a whole number from {least} to the grid's {len(boxes)} cells"
            )
    lat, lon = boxes.mean(1).deg2rad().T
    middles = torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()], 1)
    network = " ".join(f"{name}:descent" for name in ("encoder", "decoder", "entry", "exit"))
    return Recipe(
        module=Clusterer(middles, communities, dimensions, hidden),
        loss=_loss,
        inputs={"heat": nn.functional.normalize(torch.rand(4, len(boxes)))},
        targets={"clustering": torch.rand(4)},
        optimizer="sgd",
        task="communities",
        settings={"server": "pooling", "rules": f"profiles:mean:sizes sizes:share {network}", "grid": grid},
    )


MODELS = {"deep-clusters": deep_clusters}
