"""Map matchers: an encoder at each operator, and a decoder that sees only the sum of their feature maps.

After Lu et al., "A two-dimensional hybrid federated learning framework". Here a feature map is evidence about
position in the natural parameters of a Gaussian, so that adding two maps is what fusing two opinions requires.
No weight belongs to a tower, an edge or a place, which keeps the model small enough to train under noise.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from fleet_core import map_matching as shapes
from fleet_core.errors import InputError
from fleet_core.map_matching import AHEAD, CHANNELS, DECISIONS, OPTION_TRAITS, OPTIONS, PULLS, SLOTS
from model_export.models.traffic.parts import GruCell
from model_export.recipe import Recipe
from model_export.stages import Call, Exchange, Staged

STRIDE = 3  # slots to a step of the encoder
CLOSED = -1e4
Part = Literal["split", "whole", "encoder", "step"]
Kind = Literal["guided", "attention", "plain"]


@dataclass(frozen=True)
class Source:
    """Where training starts from, and the route prior under which options look ahead."""

    error_m: float  # of one record
    sharpest: float  # the greatest precision of a slot, per (100 m)^2
    smoothing: float
    per_km: float
    bend: float


SOURCES = {"cellular": Source(260.0, 4.0, 0.5, 7.0, 0.7), "gps": Source(30.0, 50.0, 0.0, 8.0, 0.5)}


class BiGru(nn.Module):
    """Both directions share a cell and each step's products. An extra input tells them apart."""

    def __init__(self, inputs: int, state: int) -> None:
        super().__init__()
        self.cell = GruCell(inputs, state)
        self.direction = nn.Parameter(0.1 * torch.randn(2, 1, 3 * state))

    def forward(self, steps: Tensor) -> Tensor:
        entered = self.cell.entry(steps)
        states = _unroll(self.cell, torch.stack([entered, entered.flip(1)], dim=1) + self.direction)
        return torch.cat([states[:, 0], states[:, 1].flip(1)], dim=-1)


class Encoder(nn.Module):
    """From an operator's slots (batch, SLOTS, SLOT_WIDTH) to its feature map (batch, SLOTS, CHANNELS)."""

    def __init__(self, hidden: int, source: Source) -> None:
        super().__init__()
        self.source = source
        self.lower, self.upper = BiGru(STRIDE * shapes.TRAITS, hidden), BiGru(2 * hidden, hidden)
        self.context = _zeroed(2 * hidden, STRIDE * (PULLS + 1))
        self.direct = _zeroed(shapes.TRAITS, PULLS + 1)

    def forward(self, slots: Tensor) -> Tensor:
        count, place, pulls, traits = slots.split([1, 2, 2 * PULLS, shapes.TRAITS], dim=-1)
        states = self.upper(self.lower(traits.reshape(-1, SLOTS // STRIDE, STRIDE * shapes.TRAITS)))
        said = 0.3 * (self.context(states).reshape(-1, SLOTS, PULLS + 1) + self.direct(traits))
        gates = 0.5 * said[..., 1:] + self.source.smoothing * torch.tensor([1.0, 0, 0, 0.6, 0])
        place = place + (gates.unsqueeze(-1) * pulls.reshape(-1, SLOTS, PULLS, 2)).sum(dim=-2)
        usual = math.log((100 / self.source.error_m) ** 2 / self.source.sharpest)
        odds = count * (said[..., :1] + usual + 4 * self.source.smoothing * traits[..., -1:]).exp()
        weight = self.source.sharpest * odds / (1 + odds)
        place = place.clamp(-shapes.MAP_RADIUS_KM, shapes.MAP_RADIUS_KM)
        return torch.cat([weight, weight * place, weight * traits[..., :1].exp()], dim=-1)


class Decoder(nn.Module):
    """Scores the options at junctions. A GRU remembers the choices so far, and steers attention over the map.

    `guided` attends to how far each option's best continuation passes from each slot's position. The
    baselines do not look ahead: `attention` attends to where the slots lie, and `plain` reads a fixed few.
    """

    def __init__(self, hidden: int, kind: Kind) -> None:
        super().__init__()
        self.kind = kind
        self.cell = GruCell(OPTION_TRAITS, hidden)
        self.query = _zeroed(hidden, AHEAD + 1)
        self.option = nn.Linear(OPTION_TRAITS + (AHEAD if kind == "plain" else 2), 2 * hidden)
        self.state = nn.Linear(hidden, 2 * hidden, bias=False)
        self.verdict = _zeroed(2 * hidden, 2)

    def forward(self, total: Tensor, ahead: Tensor, *ports: Tensor) -> Tensor:
        """Scores (batch, DECISIONS, OPTIONS) along a true route."""
        *options, previous = ports
        padded = torch.cat([total, torch.zeros_like(total[:, :1])], dim=1)
        evidence = padded.gather(1, ahead.reshape(-1, DECISIONS * AHEAD, 1).expand(-1, -1, CHANNELS))
        states = _unroll(self.cell, self.cell.entry(previous))
        return self.scores(states, evidence.reshape(-1, DECISIONS, AHEAD, CHANNELS), *options)

    def scores(self, state: Tensor, evidence: Tensor, *options: Tensor) -> Tensor:
        places, rest, traits, is_open = options
        weight = evidence[..., 0]
        position = evidence[..., 1:3] / weight.clamp(min=1e-4).unsqueeze(-1)
        misfit = 50 * weight.unsqueeze(-2) * (places - position.unsqueeze(-3)).square().sum(dim=-1)  # nats
        if self.kind != "guided":  # only differences between options mean anything
            shares = (is_open / is_open.sum(dim=-1, keepdim=True).clamp(min=1)).unsqueeze(-1)
            misfit = (misfit - (shares * misfit).sum(dim=-2, keepdim=True)).tanh()
        if self.kind == "plain":
            cost, context = rest, misfit
        else:
            query = self.query(state)
            attention = (query[..., :AHEAD] + query[..., AHEAD:] * weight.tanh()).mul(0.3).softmax(dim=-1)
            attended = AHEAD * (attention.unsqueeze(-2) * misfit).sum(dim=-1)
            cost = rest + attended
            context = torch.stack([(cost / 4).tanh(), (attended / 16).tanh()], dim=-1)
        mixed = self.option(torch.cat([traits, context], dim=-1)) + self.state(state).unsqueeze(-2)
        bonus, doubt = self.verdict(mixed.relu()).unbind(dim=-1)
        scores: Tensor = bonus - 2 * (0.3 * doubt).sigmoid() * cost + CLOSED * (1 - is_open)
        return scores


class Whole(nn.Module):
    """The unsplit model, for two operators' slots. An absent operator's are zeros."""

    def __init__(self, body: nn.ModuleDict) -> None:
        super().__init__()
        self.body = body

    def forward(self, slots: Tensor, *ports: Tensor) -> Tensor:
        maps = self.body["encoder"](slots.reshape(-1, SLOTS, shapes.SLOT_WIDTH))
        scores: Tensor = self.body["decoder"](maps.reshape(-1, 2, SLOTS, CHANNELS).sum(dim=1), *ports)
        return scores


class EncoderAlone(Whole):
    def forward(self, slots: Tensor, *ports: Tensor) -> Tensor:
        features: Tensor = self.body["encoder"](slots)
        return features


class DecoderStep(Whole):
    """One junction, for the search: the options' scores, then the next state."""

    def forward(self, slots: Tensor, *ports: Tensor) -> Tensor:
        *options, previous, state = ports
        decoder = self.body["decoder"]
        assert isinstance(decoder, Decoder)
        state = decoder.cell(previous, state)
        return torch.cat([decoder.scores(state, slots, *options), state], dim=-1)


def route_loss(scores: Tensor, choice: Tensor) -> Tensor:
    """The true route's negative log likelihood, per ten junctions' worth. Examples do not affect each other."""
    taken = (choice.unsqueeze(-1) == torch.arange(OPTIONS)).to(scores.dtype)
    return -(taken * scores.log_softmax(dim=-1)).sum(dim=(1, 2)).mean() / 10


def _recipe(kind: Kind, part: Part, source: str, hidden: int) -> Recipe:
    if source not in SOURCES or part not in get_args(Part) or not 2 <= hidden <= 128:
        raise InputError(
            f"a map matcher's source is {' or '.join(SOURCES)}, its part is one of "
            f"{', '.join(get_args(Part))}, and hidden is from 2 to 128. Mend the options"
        )
    prior, batch = SOURCES[source], 4
    body = nn.ModuleDict({"encoder": Encoder(hidden, prior), "decoder": Decoder(hidden, kind)})
    settings: dict[str, int | float | str] = {"kind": kind, "per_km": prior.per_km, "bend": prior.bend}
    common: dict[str, Any] = {"task": "map-matching", "settings": settings}
    slots = 0.2 * torch.rand(batch, 2, SLOTS, shapes.SLOT_WIDTH)
    ports = {
        "ahead": torch.randint(SLOTS + 1, (batch, DECISIONS, AHEAD)),
        "places": 0.2 * torch.rand(batch, DECISIONS, OPTIONS, AHEAD, 2),
        "rest": torch.rand(batch, DECISIONS, OPTIONS),
        "traits": torch.randn(batch, DECISIONS, OPTIONS, OPTION_TRAITS),
        "open": torch.ones(batch, DECISIONS, OPTIONS),
        "previous": torch.randn(batch, DECISIONS, OPTION_TRAITS),
    }
    choice = {"choice": torch.randint(-1, OPTIONS, (batch, DECISIONS))}
    if part == "whole":
        return Recipe(Whole(body), route_loss, {"slots": slots} | ports, choice, **common)
    if part == "split":
        plan: list[Call | Exchange] = [
            Call("encoder", ("slots",), ("map",)),
            Exchange("gather", "map", "total", bound=prior.sharpest * shapes.MAP_RADIUS_KM),
            Call("decoder", ("total", *ports), ("scores",), hub=True),
        ]
        module = Staged(body, ("slots", *ports), plan, "scores")
        return Recipe(module, route_loss, {"slots": slots[:, 0]} | ports, choice, **common)
    # The two serving parts are never trained. Their loss only lets the exporter check them.
    if part == "encoder":
        target = {"map": torch.rand(batch, SLOTS, CHANNELS)}
        return Recipe(EncoderAlone(body), functional.mse_loss, {"slots": slots[:, 0]}, target, **common)
    inputs = {"evidence": 0.2 * torch.rand(batch, AHEAD, CHANNELS)}
    inputs |= {name: port[:, 0] for name, port in ports.items() if name != "ahead"}
    inputs["state"] = torch.rand(batch, hidden)
    target = {"scores": torch.rand(batch, OPTIONS + hidden)}
    return Recipe(DecoderStep(body), functional.mse_loss, inputs, target, **common)


def _unroll(cell: GruCell, entered: Tensor) -> Tensor:
    """The states after each step. Steps are the last axis but one."""
    states: list[Tensor] = []
    for step in entered.unbind(dim=-2):
        states.append(cell.advance(step, states[-1] if states else None))
    return torch.stack(states, dim=-2)


def _zeroed(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def guided(part: Part = "split", source: str = "cellular", hidden: int = 8) -> Recipe:
    return _recipe("guided", part, source, hidden)


def seq2seq(part: Part = "split", source: str = "cellular", hidden: int = 16) -> Recipe:
    """A baseline without attention (Sutskever et al. 2014)."""
    return _recipe("plain", part, source, hidden)


def deepmm(part: Part = "split", source: str = "cellular", hidden: int = 16) -> Recipe:
    """A baseline with attention, to be trained on augmented data (Feng et al. 2020)."""
    return _recipe("attention", part, source, hidden)


MODELS = {"map-matching-gru": guided, "map-matching-seq2seq": seq2seq, "map-matching-deepmm": deepmm}
