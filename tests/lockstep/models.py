"""Small staged models, one of each shape, with their unsplit forms in PyTorch."""

import copy
import functools

import numpy as np
import torch
from torch import nn

from model_export.exporter import export
from model_export.recipe import Recipe
from model_export.stages import Call, Exchange, Staged

WIDTH = 3


class Echo(nn.Module):
    """A recurrent cell that hears the sum of all members' states at each step."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.entry, self.mix, self.head = nn.Linear(WIDTH, 4), nn.Linear(8, 4), nn.Linear(4, 1)
        self.drop = nn.Dropout(dropout)

    def cell(self, state, total):
        return self.drop(self.mix(torch.cat([state, total], 1))).tanh()


class Vertical(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(WIDTH, 4), nn.Tanh())
        self.middle = nn.Linear(4, 1)


def _recipe(body, plan, **more):
    module = Staged(body, ("x",), plan, "guess")
    return Recipe(
        module, nn.functional.mse_loss, {"x": torch.randn(8, WIDTH)}, {"y": torch.randn(8, 1)}, **more
    )


@functools.cache
def echo(dropout=0.0):
    torch.manual_seed(0)
    plan = [Call("entry", ("x",), ("state0",))]
    for step in range(2):
        plan.append(Exchange("sum", f"state{step}", f"total{step}"))
        plan.append(Call("cell", (f"state{step}", f"total{step}"), (f"state{step + 1}",)))
    return _recipe(
        Echo(dropout), [*plan, Call("head", ("state2",), ("guess",))], personal=("body.head.bias",)
    )


@functools.cache
def vertical():
    torch.manual_seed(0)
    plan = [
        Call("encoder", ("x",), ("map",)),
        Exchange("gather", "map", "maps"),
        Call("middle", ("maps",), ("guess",), hub=True),
    ]
    return _recipe(Vertical(), plan)


@functools.cache
def artifact_of(build, *options):
    return export(build(*options), build.__name__)


def batches(parties, size=6, seed=0):
    rng = np.random.default_rng(seed)
    return [
        {"x": rng.normal(size=(size, WIDTH)).astype("f4"), "y": rng.normal(size=(size, 1)).astype("f4")}
        for _ in range(parties)
    ]


def flat_gradient(module, manifest):
    named = dict(module.named_parameters())
    parts = [named[span.name].grad for span in manifest.spans]
    return np.concatenate(
        [
            np.zeros(span.size, "f4") if one is None else one.numpy().ravel()
            for span, one in zip(manifest.spans, parts, strict=True)
        ]
    )


def unsplit_echo(own):
    """Each member's prediction and gradient, written without the plan."""
    copies = [copy.deepcopy(echo().module) for _ in own]
    states = [one.body.entry(torch.tensor(batch["x"])) for one, batch in zip(copies, own, strict=True)]
    for _ in range(2):
        total = sum(states)
        states = [one.body.cell(state, total) for one, state in zip(copies, states, strict=True)]
    guesses = [one.body.head(state) for one, state in zip(copies, states, strict=True)]
    sum(
        ((guess - torch.tensor(b["y"])) ** 2).mean() for guess, b in zip(guesses, own, strict=True)
    ).backward()
    manifest = artifact_of(echo).manifest
    return [guess.detach().numpy() for guess in guesses], [flat_gradient(one, manifest) for one in copies]


def unsplit_vertical(own, rows=slice(None)):
    """The gradients of the hub, which has the first batch's labels, and of each other party."""
    copies = [copy.deepcopy(vertical().module) for _ in own]
    maps = sum(
        one.body.encoder(torch.tensor(b["x"][rows])) for one, b in zip(copies[1:], own[1:], strict=True)
    )
    ((copies[0].body.middle(maps) - torch.tensor(own[0]["y"][rows])) ** 2).mean().backward()
    return [flat_gradient(one, artifact_of(vertical).manifest) for one in copies]
