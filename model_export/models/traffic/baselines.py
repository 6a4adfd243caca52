"""The papers' recurrent baselines. They see the last 12 readings and the clock, and no earlier days.

They share the other models' loss and start from the last value too, which only helps them.
"""

import dataclasses

import torch
from torch import Tensor, nn

from model_export.models.traffic.columns import NODE_WIDTHS, WIDTHS, check_sizes, columns, with_vicinity
from model_export.models.traffic.contract import LAGS, traffic_recipe
from model_export.models.traffic.parts import GraphConvolution, zeroed
from model_export.recipe import Recipe

OWN = 3  # values a step: the reading against the last one and against the level, and its missing mark
CONVOLVED = 16


class Recurrent(nn.Module):
    """Stacked LSTM or GRU layers over one sensor's window, and a perceptron on the last state."""

    def __init__(self, kind: type[nn.LSTM | nn.GRU], hidden: int, layers: int, inputs: int = OWN) -> None:
        super().__init__()
        self.memory = kind(inputs, hidden, layers, batch_first=True)
        self.join = nn.Linear(hidden + WIDTHS["clock"], 2 * hidden)
        self.head = zeroed(2 * hidden)

    def forward(self, features: Tensor, *more: Tensor) -> Tensor:
        """`more` (examples, LAGS, any) joins the sensor's own values at each step."""
        row = columns(features)
        own = torch.stack([row["readings"], row["readings"] + row["level"], row["missing"]], dim=2)
        states, _ = self.memory(torch.cat([own, *more], dim=2))
        change: Tensor = self.head(self.join(torch.cat([states[:, -1], row["clock"]], dim=1)).relu())
        return change


class GcnLstm(nn.Module):
    """Two graph convolutions at each step (Kipf and Welling 2017), then an LSTM for each sensor.

    The first covers the whole graph, and the second the sensor's nearest neighbours. Each also passes a node's
    own value on, since smoothing alone would blur the reading that matters most.
    """

    def __init__(self, hidden: int, layers: int) -> None:
        super().__init__()
        self.first = nn.Linear(3, CONVOLVED)
        self.second = GraphConvolution(CONVOLVED, CONVOLVED)
        self.recurrent = Recurrent(nn.LSTM, hidden, layers, OWN + CONVOLVED + 1)

    def forward(self, features: Tensor, around: Tensor, links: Tensor) -> Tensor:
        readings, spread, _ = around.transpose(1, 2).split(list(NODE_WIDTHS), dim=1)
        level = columns(features)["level"][:, :, None]
        nodes = self.first(torch.stack([spread, readings, readings + level], dim=3)).relu()
        propagation = (links[:, :1] / links[:, :1].sum(dim=2, keepdim=True))[:, None]
        convolved = self.second.convolve(nodes, propagation.expand(-1, LAGS, -1, -1)).relu()
        change: Tensor = self.recurrent(features, convolved[:, :, 0], spread[:, :, :1])
        return change


def _impersonal(module: nn.Module, sensors: int) -> Recipe:
    recipe = traffic_recipe(module, sensors)
    return dataclasses.replace(recipe, inputs={"features": recipe.inputs["features"]}, personal=())


def lstm(sensors: int = 64, hidden: int = 48, layers: int = 1) -> Recipe:
    """The local and the central LSTM."""
    check_sizes(hidden=(hidden, 512), layers=(layers, 8))
    return _impersonal(Recurrent(nn.LSTM, hidden, layers), sensors)


def fedavg_gru(sensors: int = 64, hidden: int = 32, layers: int = 2) -> Recipe:
    """The GRU that FedAvg and clustered FL train."""
    check_sizes(hidden=(hidden, 512), layers=(layers, 8))
    return _impersonal(Recurrent(nn.GRU, hidden, layers), sensors)


def gcn_lstm(sensors: int = 64, hidden: int = 48, layers: int = 1, neighbours: int = 8) -> Recipe:
    """On one device that holds every sensor, this is the central GCN-LSTM."""
    check_sizes(hidden=(hidden, 512), layers=(layers, 8), neighbours=(neighbours, 32))
    return with_vicinity(_impersonal(GcnLstm(hidden, layers), sensors), neighbours)
