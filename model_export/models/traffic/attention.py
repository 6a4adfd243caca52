"""The spatiotemporal attention model of Cyra and Kalisz (2025), Eq. 5 to 8.

Graph attention and a dilated recurrence turn a window into positions, and attention fuses them. The output is
the 12 changes, then each position's attention weight. The manifest's setting `drivers` names the positions.
"""

import dataclasses

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from model_export.models.traffic.columns import NODE_WIDTHS, WIDTHS, check_sizes, columns, with_vicinity
from model_export.models.traffic.contract import HORIZON, LAGS, masked_l1, traffic_recipe
from model_export.models.traffic.parts import EMBEDDING, GruCell, sensor_embedding, zeroed
from model_export.recipe import Recipe

ABSENT = -1e4  # a score that softmax turns into exactly 0
STRIDE = 2  # steps that the temporal convolution joins
DILATIONS = (1, 3)
SCORING = 16  # the width of Eq. 8's hidden layer
# The positions that need no layer but their own, with the features that each one reads.
CONTEXTS = {
    "usual": ("usual", "drift"),
    "week": ("weekly", "latest"),
    "clock": ("clock",),
    "outside": ("outside",),
}


class GraphAttention(nn.Module):
    """Eq. 5, with coefficients as in Velickovic et al. (2018), a bias by closeness, and a skip connection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.message = nn.Linear(width, width)
        self.ends = nn.Linear(width, 2 * heads, bias=False)
        self.closeness = nn.Parameter(torch.ones(heads, 1, 1))

    def forward(self, nodes: Tensor, links: Tensor) -> Tensor:
        """`nodes` (examples, N, width) and `links` (examples, N, N), where 0 is no link."""
        receiver, sender = self.ends(nodes).transpose(1, 2).chunk(2, dim=1)
        scores = nn.functional.leaky_relu(receiver[..., None] + sender[:, :, None], 0.2)
        scores = scores + self.closeness * links[:, None] + ABSENT * (links[:, None] == 0)
        messages = self.message(nodes).unflatten(2, (len(self.closeness), -1)).transpose(1, 2)
        gathered: Tensor = (scores.softmax(dim=3) @ messages).transpose(1, 2).flatten(2)
        return nodes + gathered.relu()


class Spatial(nn.Module):
    """A position for each neighbour, and one for the sensor amid all its surroundings."""

    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.entry = nn.Linear(LAGS + 4, width)
        self.layers = nn.ModuleList(GraphAttention(width, heads) for _ in range(layers))
        self.district = nn.Linear(WIDTHS["district"], width)

    def forward(self, row: dict[str, Tensor], around: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
        """The positions, and the closeness of each to the sensor."""
        readings, _, usual = around.split(list(NODE_WIDTHS), dim=2)
        last, closeness = readings[:, :, -1:], links[:, 0, :, None]
        own = [readings - last, last, last + row["level"][:, None], usual - last, closeness]
        nodes = self.entry(torch.cat(own, dim=2)).relu()
        for layer in self.layers:
            nodes = layer(nodes, links)
        # The sensor's own node has gathered from all the others, so it stands for them as a whole.
        district = nodes[:, :1] + self.district(row["district"]).relu()[:, None]
        return torch.cat([district, nodes[:, 1:]], dim=1), links[:, 0]


class Temporal(nn.Module):
    """Eq. 6: gated layers whose state comes from `dilation` steps back, each behind a temporal convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cells = nn.ModuleList([GruCell(3 * STRIDE, width), GruCell(2 * width, width)])

    def forward(self, row: dict[str, Tensor]) -> Tensor:
        """(examples, DILATIONS[-1], width): the last state of each of the top layer's chains, oldest first."""
        steps = torch.stack([row["readings"], row["readings"] + row["level"], row["missing"]], dim=2)
        # A cell's entry map, over steps laid side by side, is the convolution.
        steps = steps.reshape(-1, LAGS // STRIDE, 3 * STRIDE)
        states = torch.cat(recur(self.cells[0], steps, DILATIONS[0]), dim=1)
        earlier = nn.functional.pad(states[:, :-1], (0, 0, 1, 0))
        top = recur(self.cells[1], torch.cat([earlier, states], dim=2), DILATIONS[1])[-1]
        return top + states[:, -DILATIONS[1] :]


def recur(cell: nn.Module, steps: Tensor, dilation: int) -> list[Tensor]:
    """A dilation of d makes d chains that never meet, so they advance together."""
    assert isinstance(cell, GruCell)
    states: list[Tensor] = []
    for entered in cell.entry(steps).split(dilation, dim=1):
        states.append(cell.advance(entered, states[-1] if states else None))
    return states


class Fusion(nn.Module):
    """The weights of Eq. 7 and 8. The paper's outside term is the same for all positions, and so cancels in
    the softmax. Here each position has its own."""

    def __init__(self, width: int, positions: int) -> None:
        super().__init__()
        self.feature = nn.Linear(width, SCORING, bias=False)
        self.state = nn.Linear(width, SCORING)
        self.score = nn.Linear(SCORING, 1, bias=False)
        self.outside = nn.Linear(WIDTHS["outside"], positions)
        for parameter in self.outside.parameters():
            nn.init.zeros_(parameter)

    def forward(self, positions: Tensor, state: Tensor, outside: Tensor) -> Tensor:
        """Scores (examples, positions)."""
        fit = (self.feature(positions) + self.state(state)[:, None]).tanh()
        scores: Tensor = self.score(fit)[:, :, 0] + self.outside(outside)
        return scores


class SpatiotemporalAttention(nn.Module):
    """The readings reach the forecast only through the fused context, so no path bypasses the weights."""

    def __init__(self, sensors: int, width: int, spatial: Spatial | None, positions: int, fuse: bool) -> None:
        super().__init__()
        self.embedding = sensor_embedding(sensors, EMBEDDING)
        self.temporal, self.spatial = Temporal(width), spatial
        self.contexts = nn.ModuleDict(
            {name: nn.Linear(sum(WIDTHS[part] for part in parts), width) for name, parts in CONTEXTS.items()}
        )
        self.fusion = Fusion(width, positions) if fuse else None
        self.join = nn.Linear(width + EMBEDDING, 3 * width)
        self.middle = nn.Linear(3 * width, 3 * width)
        self.head = zeroed(3 * width)
        self._gain = positions**0.5  # a mean over many positions is small

    def forward(self, features: Tensor, sensor: Tensor, *vicinity: Tensor) -> Tensor:
        row = columns(features)
        recent = self.temporal(row)
        contexts = [
            self.contexts[name](torch.cat([row[part] for part in parts], dim=1))
            for name, parts in CONTEXTS.items()
        ]
        positions = torch.cat([recent, torch.stack(contexts, dim=1)], dim=1)
        # With no weather or events there is nothing to attend to, and the weight should say so.
        signalled = row["outside"].abs().sum(dim=1, keepdim=True)
        present = nn.functional.pad(signalled, (positions.shape[1] - 1, 0), value=1.0)
        if self.spatial:
            nodes, closeness = self.spatial(row, *vicinity)
            positions, present = torch.cat([positions, nodes], dim=1), torch.cat([present, closeness], dim=1)
        scores = ABSENT * (present == 0)
        if self.fusion:
            scores = scores + self.fusion(positions, recent[:, -1], row["outside"])
        weights = scores.softmax(dim=1)
        context = self._gain * (weights[:, None] @ positions)[:, 0]
        hidden = self.join(torch.cat([context, self.embedding(sensor)], dim=1)).relu()
        return torch.cat([self.head(hidden + self.middle(hidden).relu()), weights], dim=1)


def _loss(output: Tensor, change: Tensor, weight: Tensor) -> Tensor:
    return masked_l1(output[:, :HORIZON], change, weight)


def spatiotemporal(
    sensors: int = 64,
    hidden: int = 32,
    layers: int = 2,
    heads: int = 1,
    neighbours: int = 6,
    graph: bool = True,
    attention: bool = True,
    personal: bool = True,
) -> Recipe:
    """Without `graph` it sees no other sensor. Without `attention`, all positions weigh the same.

    Without `personal`, sensors have no embeddings.
    """
    check_sizes(hidden=(hidden, 512), layers=(layers, 8), heads=(heads, 128), neighbours=(neighbours, 32))
    if hidden % heads:
        raise InputError(f"options.heads = {heads}: it must divide options.hidden, which is {hidden}")
    for name, switch in (("graph", graph), ("attention", attention), ("personal", personal)):
        if switch not in (True, False):
            raise InputError(f"options.{name} = {switch!r}: give true or false")
    drivers = ["recent"] * DILATIONS[-1] + list(CONTEXTS)
    drivers += ["surroundings", *["neighbour"] * neighbours] if graph else []
    spatial = Spatial(hidden, layers, heads) if graph else None
    recipe = traffic_recipe(
        SpatiotemporalAttention(sensors, hidden, spatial, len(drivers), attention), sensors
    )
    if not personal:
        recipe.module.get_submodule("embedding").requires_grad_(False)  # it stays at zero
        recipe = dataclasses.replace(recipe, personal=())
    settings = {**recipe.settings, "drivers": ",".join(drivers)}
    recipe = dataclasses.replace(recipe, loss=_loss, settings=settings)
    return with_vicinity(recipe, neighbours) if graph else recipe
