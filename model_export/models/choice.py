"""Logit models of a choice among options, with each person's own constants and tastes on top.

L-MNL follows Sifringer, Lurkin and Alahi (2020); E-MNL and EL-MNL follow Arkoudi, Krueger, Azevedo and Pereira (2023).

All of a device's maths is in the step graph, so that a phone only fills arrays. One SGD step at rate 1, on all of a
person's choices, does one of two things. With `personal` at 0, it moves the shared weights by that person's update
(see `fleet_core.estimation`). Otherwise it takes a Newton step on the person's own weights, and leaves the rest.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fleet_core.errors import InputError
from fleet_core.estimation import OUTER_WEIGHT
from model_export.recipe import Recipe

RULED_OUT = -1e4  # the utility of an empty slot
PERSONAL_STEPS = 6
STEP_SHARES = (1.0, 0.5, 0.2, 0.07, 0.02, 0.005, 0.001, 0.0)  # of a Newton step, tried side by side
SHARPENING_SPREAD = 0.5
EXAMPLE_CHOICES = 8


class Dense(nn.Module):
    """One hidden layer, from inputs to a utility for each alternative."""

    def __init__(self, inputs: int, hidden: int, alternatives: int, spread: float) -> None:
        super().__init__()
        self.entry = nn.Parameter(torch.randn(inputs, hidden) * spread)
        self.exit = nn.Parameter(torch.randn(hidden, alternatives) * 0.3 / math.sqrt(hidden))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs @ self.entry).relu() @ self.exit


class Embedded(nn.Module):
    """Each category has a value for each alternative, and each trait a positive weight on its categories.

    With `extra` dimensions, those feed a hidden layer.
    """

    membership: Tensor  # (categories, traits)

    def __init__(self, sizes: list[int], alternatives: int, extra: int = 0, hidden: int = 0) -> None:
        super().__init__()
        self.register_buffer("membership", torch.eye(len(sizes)).repeat_interleave(torch.tensor(sizes), 0))
        self.embedding = nn.Parameter(torch.zeros(sum(sizes), alternatives))
        self.log_weights = nn.Parameter(torch.zeros(len(sizes), 1))
        self.extra = nn.Parameter(torch.randn(sum(sizes), extra) * 0.6)
        inputs = len(sizes) * extra
        self.dense = Dense(inputs, hidden, alternatives, inputs**-0.5) if extra else None

    def forward(self, traits: Tensor) -> Tensor:
        utility = traits @ (self.embedding * (self.membership @ self.log_weights.exp()))
        if self.dense is not None:
            by_trait = (self.membership[:, :, None] * self.extra[:, None, :]).flatten(1)
            utility = utility + self.dense(traits @ by_trait)
        return utility


class Logit(nn.Module):
    """`own` holds a constant for each alternative, a taste for each attribute, and a sharpening of the rest."""

    free: Tensor  # (own, coefficients): all of `own` but the reference's constant and the sharpening

    def __init__(self, alternatives: int, reference: int, start: list[float], term: nn.Module | None) -> None:
        super().__init__()
        own = alternatives + len(start) + 1
        free = [column for column in range(own - 1) if column != reference]
        self.register_buffer("free", torch.eye(own)[:, free])
        self.coefficients = nn.Parameter(torch.tensor([0.0] * (alternatives - 1) + start))
        self.covariance = nn.Parameter(torch.zeros(len(free) * (len(free) + 1) // 2))
        self.robust_covariance = nn.Parameter(torch.zeros_like(self.covariance))
        self.own = nn.Parameter(torch.zeros(own))
        self.term = term

    def forward(self, attributes: Tensor, alternative: Tensor, *traits: Tensor) -> tuple[Tensor, ...]:
        """The options' utilities, and then what the loss needs."""
        linear = torch.cat([alternative, attributes], dim=2)
        shared = (linear * (self.free[:-1] * self.coefficients).sum(1)).sum(2)
        if self.term is not None:
            shared = shared + (alternative * self.term(*traits)[:, None, :]).sum(2)
        design = torch.cat([linear, shared.detach()[:, :, None]], dim=2)
        utility = shared + (design * self.own.detach()).sum(2) + RULED_OUT * (1 - alternative.sum(2))
        return utility, design, self.own, self.covariance, self.robust_covariance


class Likelihood:
    """The negative log-likelihood, with a gradient that also carries the statistics or the Newton step."""

    def __init__(
        self, module: Logit, alternatives: int, constants: float, tastes: float, sharpening: float
    ) -> None:
        own, self._free = len(module.own), module.free
        rows, columns = torch.triu_indices(*[len(module.coefficients)] * 2)
        self._triangle = rows * len(module.coefficients) + columns
        is_taste = torch.tensor([False] * alternatives + [True] * (own - alternatives - 1) + [False])
        self._taste_precision = is_taste / tastes**2
        self._other_precision = ~is_taste / torch.tensor([constants] * (own - 1) + [SHARPENING_SPREAD]) ** 2
        self._centre = torch.tensor([0.0] * (own - 1) + [sharpening])
        self._identity, self._shares = torch.eye(own), torch.tensor(STEP_SHARES)[:, None]

    def __call__(self, outputs: tuple[Tensor, ...], chosen: Tensor, personal: Tensor) -> Tensor:
        utility, design, own, covariance, robust_covariance = outputs
        logs = utility.log_softmax(1)
        loss, fitting = -(chosen * logs).sum(), personal.mean().clamp(max=1)
        expected = logs.detach().exp()[:, :, None]
        centred = design - (expected * design).sum(1, keepdim=True)
        score = (chosen[:, :, None] * centred).sum((0, 1))
        weighted = centred * expected * chosen.sum(1)[:, None, None]
        information = weighted.flatten(0, 1).T @ centred.flatten(0, 1)

        precision = self._other_precision + self._taste_precision / personal.mean().clamp(min=1) ** 2
        offset = own.detach() - self._centre
        slope = score - precision * offset
        step = self._solve(information + self._identity * precision, slope)
        tried = utility.detach()[:, None, :] + self._shares * (design * step).sum(2)[:, None, :]
        gains = (chosen[:, None, :] * tried.log_softmax(2)).sum((0, 2))
        gains = gains - (precision * (offset + self._shares * step) ** 2).sum(1) / 2
        # The gain is concave in the share, so a blend of the best shares is no worse than they are.
        share = ((gains * 60 / (slope * step).sum().clamp(1e-3, 1)).softmax(0) * self._shares[:, 0]).sum()

        shared_score = score[None] @ self._free
        statistics = self._free.T @ information @ self._free, OUTER_WEIGHT * shared_score.T * shared_score
        folded = [one.flatten().index_select(0, self._triangle) for one in statistics]
        in_a_round = loss + _moved_by(covariance, folded[0]) + _moved_by(robust_covariance, folded[1])
        return (1 - fitting) * in_a_round + fitting * (loss.detach() + _moved_by(own, share * step))

    def _solve(self, matrix: Tensor, vector: Tensor) -> Tensor:
        """By Gauss-Jordan elimination, as ONNX has no solver. A positive definite matrix needs no pivoting."""
        table = torch.cat([matrix, vector[:, None]], dim=1)
        for pivot in range(len(vector)):
            row, at = table[pivot : pivot + 1], slice(pivot, pivot + 1)
            table = table - (table[:, at] - self._identity[:, at]) * (row / row[:, at])
        return table[:, -1]


def _moved_by(weights: Tensor, change: Tensor) -> Tensor:
    """Zero, but with a gradient that makes an SGD step at rate 1 add `change` to the weights."""
    return ((weights.detach() - weights) * change.detach()).sum()


def logit(
    term: Callable[[list[int], int], nn.Module] | None,
    server_step: float = 0.03,
    sharpening: float = 2.0,
    *,
    layout: str = "",
    names: str = "",
    alternatives: int = 3,
    reference: int = 0,
    slots: int = 3,
    start: str = "0 0",
    categories: str = "2 2",
    coefficient_spread: float = 100.0,
    own_constants: float = 2.0,
    own_tastes: float = 3.0,
) -> Recipe:
    """A logit whose utilities gain what `term(categories of each trait, alternatives)` makes of one-hot traits.

    The task gives the options from `layout` to `categories`. The last three are standard deviations of priors.
    """
    sizes, tastes = [int(size) for size in categories.split()], [float(one) for one in start.split()]
    if term and not sizes:
        raise InputError("this model learns from people's traits. Name them in data.traits, or choose mnl")
    if not all(
        isinstance(one, int | float) and one > 0 for one in (coefficient_spread, own_constants, own_tastes)
    ):
        raise InputError("give coefficient_spread, own_constants and own_tastes as numbers above 0")
    module = Logit(alternatives, reference, tastes, term(sizes, alternatives) if term else None)
    kinds = torch.arange(EXAMPLE_CHOICES * slots).view(EXAMPLE_CHOICES, slots) % alternatives
    inputs = {
        "attributes": torch.rand(EXAMPLE_CHOICES, slots, len(tastes)),
        "alternative": torch.eye(alternatives)[kinds],
    }
    if term:
        inputs["traits"] = torch.cat([torch.eye(n)[torch.randint(n, (EXAMPLE_CHOICES,))] for n in sizes], 1)
    return Recipe(
        module=module,
        loss=Likelihood(module, alternatives, own_constants, own_tastes, sharpening),
        inputs=inputs,
        targets={
            "chosen": torch.eye(slots)[torch.randint(slots, (EXAMPLE_CHOICES,))],
            "personal": (torch.arange(EXAMPLE_CHOICES) % 2).float(),  # so that the export checks both uses
        },
        personal=("own",),
        optimizer="sgd",
        task="choice",
        settings={
            "layout": layout,
            "coefficients": names,
            "personal_steps": PERSONAL_STEPS,
            "server": "newton",
            "server_step": float(server_step),
            "coefficient_spread": float(coefficient_spread),
        },
    )


def mnl(**options: Any) -> Recipe:
    """The multinomial logit. It has the fewest weights, so privacy noise costs it least."""
    return logit(None, **_known(options))


def l_mnl(hidden: int = 100, sharpening: float = 0.5, **options: Any) -> Recipe:
    """A logit with a learned term on the traits."""
    _check_counts(hidden=hidden)

    def term(sizes: list[int], alternatives: int) -> nn.Module:
        return Dense(sum(sizes), hidden, alternatives, 0.3 / math.sqrt(len(sizes)))

    return logit(term, 0.03, sharpening, **_known(options))


def e_mnl(sharpening: float = 1.0, **options: Any) -> Recipe:
    """A logit with embeddings that can be read: one value for each category and alternative."""
    return logit(Embedded, 0.06, sharpening, **_known(options))


def el_mnl(extra: int = 2, hidden: int = 15, sharpening: float = 1.0, **options: Any) -> Recipe:
    """E-MNL, with further dimensions of the embeddings feeding a learned term."""
    _check_counts(extra=extra, hidden=hidden)
    return logit(
        lambda sizes, count: Embedded(sizes, count, extra, hidden), 0.06, sharpening, **_known(options)
    )


def _known(options: dict[str, Any]) -> dict[str, Any]:
    options.pop("sensors", None)  # `wayside export` offers it to every model
    known = {"sharpening", *(logit.__kwdefaults__ or {})}
    if unknown := sorted(options.keys() - known):
        raise InputError(f"the model has no option {unknown[0]!r}. See the options in docs/choice.md")
    return options


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not (isinstance(count, int) and 1 <= count <= 1024):
            raise InputError(f"options.{name} is {count!r}. Give a whole number from 1 to 1024")


MODELS = {"mnl": mnl, "l-mnl": l_mnl, "e-mnl": e_mnl, "el-mnl": el_mnl}
