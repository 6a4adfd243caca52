"""Models of the task `next-place`. Each scores the candidates that the device offers: see `fleet_core.next_place`."""

import math

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from fleet_core.next_place import (
    CATEGORY_ROWS,
    CATEGORY_SHARES,
    EMPTY,
    FEATURES,
    HOURS,
    LAYOUT,
    OF_CANDIDATE,
    SHARES,
    SLOTS,
    STEPS,
)
from model_export.recipe import Recipe

_DISTANCE = len(SHARES) + OF_CANDIDATE.index("distance from this place")
_HABITS = ("all visits", "the last dozens of visits", "followed this place", "followed a visit at this hour")


class Ranker(nn.Module):
    """One small network scores every candidate. It knows no place, so nothing in it is learned from few people."""

    habits: Tensor
    contrast: Tensor

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.direct, self.bias = nn.Parameter(torch.zeros(FEATURES, 1)), nn.Parameter(torch.zeros(hidden))
        # Hidden units come in pairs that cancel, so that the untrained model is the vote below and no worse.
        pairs = (2 * torch.rand(FEATURES, hidden // 2) - 1) / math.sqrt(FEATURES)
        self.inner = nn.Parameter(pairs.repeat_interleave(2, dim=1))
        self.outer = nn.Parameter(2 / math.sqrt(hidden) * (-1.0) ** torch.arange(hidden)[:, None])
        # It corrects an even vote of four habits, which is fitted to no data.
        habits = torch.zeros(FEATURES, 1)
        habits[[SHARES.index(name) for name in _HABITS]] = 1
        # The shares rise and fall together. Taking out most of their mean lets few rounds learn the rest.
        contrast, shares = torch.eye(FEATURES), len(SHARES) - CATEGORY_SHARES
        contrast[:shares, :shares] = 2 * (torch.eye(shares) - 0.9 / shares)
        self.register_buffer("habits", habits)
        self.register_buffer("contrast", contrast)

    def scores(self, features: Tensor) -> Tensor:
        flat = features.flatten(0, 1)
        hidden = (flat @ (self.contrast @ self.inner) + self.bias).relu()
        return (flat @ (self.habits + self.contrast @ self.direct) + hidden @ self.outer).view(-1, SLOTS)

    def forward(self, features: Tensor, filled: Tensor) -> Tensor:
        return _masked(self.scores(features), filled)


class Attention(nn.Module):
    """Self-attention over the last visits, biased by their distance in time and in space (Li et al. 2020)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.order = nn.Parameter(torch.zeros(STEPS, width))
        self.project = nn.Linear(width, 3 * width)
        self.mix = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.query = nn.Linear(width, width)
        self.nearness = nn.Parameter(torch.tensor([-0.5, 0.5, -0.5]))

    def forward(self, visits: Tensor, days: Tensor, km: Tensor, real: Tensor) -> Tensor:
        scale, visits = 1 / math.sqrt(visits.shape[2]), visits + self.order
        queries, keys, values = self.project(visits).chunk(3, dim=2)
        between = self._in_time((days[:, :, None] - days[:, None]).abs())
        links = _masked(queries @ keys.transpose(1, 2) * scale + between, real[:, None])
        visits = visits + links.softmax(2) @ values
        visits = visits + self.mix(visits)
        match = (visits * self.query(visits[:, -1:])).sum(2) * scale
        weights = _masked(match + self._in_time(days) + self.nearness[2] * km.log1p(), real).softmax(1)
        summary: Tensor = (weights[..., None] * visits).sum(1)
        return summary

    def _in_time(self, days: Tensor) -> Tensor:
        return self.nearness[0] * days.log1p() + self.nearness[1] * torch.cos(2 * math.pi * days)


class Flashback(nn.Module):
    """A GRU whose past states count by how near their visits are to the newest (Yang et al. 2020)."""

    PER_DAY, PER_KM = 0.1, 1.0

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, visits: Tensor, days: Tensor, km: Tensor, real: Tensor) -> Tensor:
        states: Tensor = self.gru(visits * real[..., None])[0]
        daily = (1 + torch.cos(2 * math.pi * days)) / 2
        weights = daily * torch.exp(-(self.PER_DAY * days + self.PER_KM * km).clamp(max=20)) * real
        return (weights[..., None] * states).sum(1) / (weights.sum(1, keepdim=True) + 1e-6)


class Sequential(nn.Module):
    """Matches a summary of the last visits, and the person's own embedding, with each candidate's embedding."""

    def __init__(self, summary: nn.Module, width: int, place_rows: int, ranker: bool) -> None:
        super().__init__()
        self.places, self.categories = nn.Embedding(place_rows, width), nn.Embedding(CATEGORY_ROWS, width)
        self.hours, self.summary = nn.Embedding(HOURS, width), summary
        self.person, self.distance = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(1))
        self.ranker = Ranker(16) if ranker else None
        for table in (self.places, self.categories, self.hours):
            nn.init.normal_(table.weight, std=0.2)

    def forward(
        self, features: Tensor, filled: Tensor, past: Tensor, gaps: Tensor, candidates: Tensor
    ) -> Tensor:
        visits = self._embedded(past) + self.hours(past[..., 2])
        wish = self.summary(visits, gaps[..., 0], gaps[..., 1], gaps[..., 2]) + self.person
        scores = (self._embedded(candidates) * wish[:, None]).sum(2) + self.distance * features[
            ..., _DISTANCE
        ]
        return _masked(scores + self.ranker.scores(features) if self.ranker else scores, filled)

    def _embedded(self, places: Tensor) -> Tensor:
        vectors: Tensor = self.places(places[..., 0]) + self.categories(places[..., 1])
        return vectors / 2  # halves what the noise on rows that few people share can do


def _masked(scores: Tensor, filled: Tensor) -> Tensor:
    return scores * filled + EMPTY * (1 - filled)


def _loss(scores: Tensor, chosen: Tensor) -> Tensor:
    """A visit to none of the candidates teaches nothing."""
    return -(scores.log_softmax(1) * chosen).sum(1).mean()


def _recipe(module: nn.Module, personal_rate: float, place_rows: int = 0) -> Recipe:
    inputs = {"features": torch.rand(8, SLOTS, FEATURES), "filled": torch.ones(8, SLOTS)}
    if place_rows:
        inputs["past"] = torch.randint(min(HOURS, place_rows), (8, STEPS, 3))
        inputs["gaps"] = torch.cat([torch.rand(8, STEPS, 2), torch.ones(8, STEPS, 1)], dim=2)
        inputs["candidates"] = torch.randint(min(HOURS, place_rows), (8, SLOTS, 2))
    settings = {"layout": LAYOUT, "place_rows": place_rows, "personal_rate": personal_rate}
    personal = ("person",) if place_rows else ()
    return Recipe(module, _loss, inputs, {"chosen": torch.eye(8, SLOTS)}, personal, "sgd", settings=settings)


def ranker(hidden: int = 16) -> Recipe:
    _check(256, hidden=hidden)
    if hidden % 2:
        raise InputError(f"options.hidden is {hidden}. Give an even number")
    return _recipe(Ranker(hidden), 0.5)


def stsan(width: int = 8, place_rows: int = 8192, with_ranker: bool = True) -> Recipe:
    return _sequential(Attention, width, place_rows, with_ranker)


def flashback(width: int = 8, place_rows: int = 8192, with_ranker: bool = True) -> Recipe:
    return _sequential(Flashback, width, place_rows, with_ranker)


def _sequential(
    summary: type[Attention | Flashback], width: int, place_rows: int, with_ranker: bool
) -> Recipe:
    _check(256, width=width)
    _check((1 << 22) // width, place_rows=place_rows)
    if not isinstance(with_ranker, bool):
        raise InputError(f"options.with_ranker is {with_ranker!r}. Give true or false")
    module = Sequential(summary(width), width, place_rows, with_ranker)
    return _recipe(module, 1.0 if with_ranker else 10.0, place_rows)


def _check(most: int, **counts: object) -> None:
    for name, count in counts.items():
        if not (type(count) is int and 1 <= count <= most):
            raise InputError(f"options.{name} is {count!r}. Give a whole number from 1 to {most:,}")


MODELS = {"place-ranker": ranker, "stsan": stsan, "flashback": flashback}
