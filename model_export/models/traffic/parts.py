"""Layers that several traffic models share."""

import torch
from torch import Tensor, nn

from model_export.models.traffic.contract import HORIZON

EMBEDDING = 8


def zeroed(inputs: int) -> nn.Linear:
    """An output layer that starts at zero, so that an untrained model is the last-value forecast."""
    layer = nn.Linear(inputs, HORIZON)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def sensor_embedding(sensors: int, width: int) -> nn.Embedding:
    """Starts at zero, so that a sensor without training data is served as an average one."""
    embedding = nn.Embedding(sensors, width)
    nn.init.zeros_(embedding.weight)
    return embedding


class GruCell(nn.Module):
    """torch's GRU cell, written out so that a step can be cut into stages and clipped per example.

    It works on the last axis. `entry` and `advance` are apart so that one product can cover all steps.
    """

    def __init__(self, inputs: int, state: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, 3 * state)
        self.recurrent = nn.Linear(state, 3 * state)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(state**-0.5), state**-0.5)

    def forward(self, inputs: Tensor, state: Tensor | None) -> Tensor:
        return self.advance(self.entry(inputs), state)

    def advance(self, entered: Tensor, state: Tensor | None) -> Tensor:
        """The next state, from `entry(inputs)`. None is the zero state, which needs no product."""
        reset, keep, fresh = entered.chunk(3, dim=-1)
        held = self.recurrent.bias if state is None else self.recurrent(state)
        held_reset, held_keep, held_fresh = held.chunk(3, dim=-1)
        fresh = (fresh + (reset + held_reset).sigmoid() * held_fresh).tanh()
        gap: Tensor = -fresh if state is None else state - fresh
        stepped: Tensor = fresh + (keep + held_keep).sigmoid() * gap
        return stepped


def normalized(graph: Tensor) -> Tensor:
    """D^-1/2 (A + I) D^-1/2 of closeness weights (..., N, N) with a zero diagonal (Kipf and Welling 2017)."""
    looped = graph + torch.eye(graph.shape[-1])
    scale = looped.sum(dim=-1).rsqrt()
    return scale.unsqueeze(-1) * looped * scale.unsqueeze(-2)


class GraphConvolution(nn.Linear):
    """One propagation over a `normalized` graph, then a linear map."""

    def convolve(self, nodes: Tensor, propagation: Tensor) -> Tensor:
        """(..., M, outputs) from `nodes` (..., N, inputs) and `propagation` (..., M, N)."""
        return self.forward(propagation @ nodes)
