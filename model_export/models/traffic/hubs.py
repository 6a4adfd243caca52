"""Baselines that split at a hub: devices encode their sensors, and the hub relates them over the road graph.

Each member writes its sensors' codes into their rows of the whole network's table. So the sum that the hub
opens is the table, and the hub sees every sensor's code, as the papers' servers do.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fleet_core.artifact.staging import Step
from fleet_core.errors import InputError
from model_export.models.traffic.contract import HORIZON
from model_export.models.traffic.parts import GraphConvolution, GruCell, normalized, zeroed
from model_export.models.traffic.windows import check_sizes, window_recipe
from model_export.recipe import Recipe
from model_export.stages import Call, Exchange, Staged

HIDDEN = 32
LINKS = 8  # of each sensor in the graph network: its closest
BOUND = 16.0

Graph = NDArray[Any]


class RoadConvolutions(nn.Module):
    """Two graph convolutions (Kipf and Welling 2017)."""

    propagation: Tensor

    def __init__(self, closeness: Tensor, hidden: int) -> None:
        super().__init__()
        self.register_buffer("propagation", normalized(torch.maximum(closeness, closeness.T)))
        self.first, self.second = GraphConvolution(hidden, hidden), GraphConvolution(hidden, hidden)

    def forward(self, codes: Tensor) -> Tensor:
        return self.second.convolve(self.first.convolve(codes, self.propagation).relu(), self.propagation)


class GraphBlock(nn.Module):
    """Updates edges, then nodes, then the network's own state (Battaglia et al. 2018)."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.sender, self.receiver = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden, bias=False)
        self.length = nn.Linear(1, hidden, bias=False)
        self.whole = nn.Linear(2 * hidden, hidden)
        self.node = nn.Sequential(nn.Linear(3 * hidden, hidden), nn.ReLU(), nn.Linear(hidden, hidden))

    def forward(self, nodes: Tensor, senders: Tensor, closeness: Tensor) -> Tensor:
        sent = self.sender(nodes).index_select(1, senders.flatten()).unflatten(1, tuple(senders.shape))
        edges = (sent + self.receiver(nodes)[:, :, None] + self.length(closeness)).relu()
        heard = (edges * (closeness > 0)).mean(2)
        whole = self.whole(torch.cat([nodes, heard], dim=2).mean(1, keepdim=True)).relu()
        updated: Tensor = nodes + self.node(torch.cat([nodes, heard, whole.expand_as(nodes)], dim=2))
        return updated


class GraphNetwork(nn.Module):
    senders: Tensor
    closeness: Tensor

    def __init__(self, closeness: Tensor, hidden: int) -> None:
        super().__init__()
        nearest = torch.maximum(closeness, closeness.T).topk(min(LINKS, len(closeness)))
        self.register_buffer("senders", nearest.indices)
        self.register_buffer("closeness", nearest.values[:, :, None])
        self.blocks = nn.ModuleList(GraphBlock(hidden) for _ in range(2))

    def forward(self, codes: Tensor) -> Tensor:
        nodes = codes
        for block in self.blocks:
            nodes = block(nodes, self.senders, self.closeness)
        return nodes - codes


class Split(nn.Module):
    """A GRU encoder and a linear head on each device."""

    def __init__(self, hub: nn.Module, nodes: int, hidden: int) -> None:
        super().__init__()
        self.hub, self.nodes = hub, nodes
        self.encoder, self.head = GruCell(1, hidden), zeroed(2 * hidden)
        # A member that falls back on itself has never trained its copy of the hub, which must then say nothing.
        self.voice = nn.Linear(hidden, hidden)
        nn.init.zeros_(self.voice.weight)
        nn.init.zeros_(self.voice.bias)
        self.join = nn.Linear(2 * hidden, 2 * hidden)

    def encode(self, readings: Tensor, present: Tensor, node: Tensor) -> tuple[Tensor, Tensor]:
        code = None
        for reading in readings.split(1, dim=2):
            code = self.encoder(reading, code)
        assert code is not None
        return code, self._rows(node).transpose(1, 2) @ (code * present[:, :, None])

    def relate(self, table: Tensor) -> Tensor:
        context: Tensor = self.voice(self.hub(table))
        return context

    def decode(self, code: Tensor, context: Tensor, node: Tensor, readings: Tensor) -> Tensor:
        state = torch.cat([code, self._rows(node) @ context], dim=2)
        change: Tensor = self.head(state + self.join(state).tanh())
        return change

    def _rows(self, node: Tensor) -> Tensor:
        return nn.functional.one_hot(node, self.nodes).float()


class Cnfgnn(Split):
    """Its head is a GRU that starts from the sensor's code and context, and reads its own last forecast."""

    def __init__(self, hub: nn.Module, nodes: int, hidden: int) -> None:
        super().__init__(hub, nodes, hidden)
        self.decoder, self.step = GruCell(1, 2 * hidden), nn.Linear(2 * hidden, 1)
        nn.init.zeros_(self.step.bias)
        self.step.weight.data *= 0.1

    def decode(self, code: Tensor, context: Tensor, node: Tensor, readings: Tensor) -> Tensor:
        state, last = torch.cat([code, self._rows(node) @ context], dim=2), readings[:, :, -1:]
        changes = [torch.zeros_like(last)]
        for _ in range(HORIZON):
            state = self.decoder(last + changes[-1], state)
            changes.append(self.step(state))
        return torch.cat(changes[1:], dim=2)


def _recipe(
    kinds: tuple[type[Split], type[RoadConvolutions | GraphNetwork]],
    sensors: int,
    hidden: int,
    graph: Graph | None,
    nodes: Sequence[str],
) -> Recipe:
    check_sizes(hidden=(hidden, 512))
    if not isinstance(graph, np.ndarray) or graph.shape != (len(nodes), len(nodes)):
        raise InputError(
            "this model's hub needs the road graph. Run it with `wayside simulate` or `wayside job submit`, "
            "and set data.graph, and data.paths for the sensors' names"
        )
    closeness = torch.tensor(np.nan_to_num(graph), dtype=torch.float32).fill_diagonal_(0)
    body = kinds[0](kinds[1](closeness / closeness.max().clamp(min=1e-9), hidden), len(nodes), hidden)
    plan: list[Step] = [
        Call("encode", ("readings", "present", "node"), ("code", "rows")),
        Exchange("gather", "rows", "table", bound=1.0, gradient_bound=1.0),
        Call("relate", ("table",), ("related",), hub=True),
        Exchange("spread", "related", "context", BOUND, gradient_bound=1.0),
        Call("decode", ("code", "context", "node", "readings"), ("forecast",)),
    ]
    module = Staged(body, ("readings", "present", "node"), plan, "forecast")
    return window_recipe(module, sensors, ("body.hub", "body.voice"), tuple(nodes))


def split_gcn(
    sensors: int = 32, hidden: int = HIDDEN, graph: Graph | None = None, nodes: Sequence[str] = ()
) -> Recipe:
    """Split learning with graph convolutions at the hub."""
    return _recipe((Split, RoadConvolutions), sensors, hidden, graph, nodes)


def cnfgnn(
    sensors: int = 32, hidden: int = HIDDEN, graph: Graph | None = None, nodes: Sequence[str] = ()
) -> Recipe:
    """CNFGNN (Meng et al. 2021), trained end to end: an encoder and decoder around the hub's graph network."""
    return _recipe((Cnfgnn, GraphNetwork), sensors, hidden, graph, nodes)
