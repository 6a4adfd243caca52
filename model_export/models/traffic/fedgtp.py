"""FedGTP (Yang et al. 2024): a graph-convolutional GRU whose learned graph spans all devices.

The graph is a function of the sensors' embeddings E, which stay on their devices. Where it factors as
A = left(E) right(E)^T, a device needs only the sum over all devices of right(E)^T H to compute its rows of A H.
The central form, AGCRN (Bai et al. 2020) without its softmax, has A = ReLU(E E^T), which does not factor.
"""

import itertools
import math
from collections import Counter

import torch
from torch import Tensor, nn

from fleet_core.artifact.staging import Step
from model_export.models.traffic.contract import LAGS
from model_export.models.traffic.parts import zeroed
from model_export.models.traffic.windows import check_sizes, window_recipe
from model_export.recipe import Recipe
from model_export.stages import Call, Exchange, Staged

HIDDEN, LAYERS, EMBEDDING, ORDER = 32, 1, 2, 4  # the paper has 64 and 2, at eight times the work
BOUND = 512.0  # on a device's part of a sum, which is a mean over its places


class SprtRelu(nn.Module):
    """A = ReLU(E) ReLU(E)^T."""

    def forward(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        return embedding.relu(), embedding.relu()


class AdptPolu(nn.Module):
    """A = sum over k of p_k (E E^T)^k, element by element, with p learned.

    The multinomial theorem turns each power into monomials of one embedding. Kronecker powers would repeat
    most of them: for two dimensions and order 4 they have 31 columns, and these 15.
    """

    picks: Tensor
    degrees: Tensor

    def __init__(self, width: int, order: int) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.tensor([0.5**k / math.factorial(k) for k in range(order + 1)]))
        # A monomial is a product of `order` factors, each a dimension or else the constant in column `width`.
        monomials = list(itertools.combinations_with_replacement(range(width + 1), order))
        degrees = torch.zeros(order + 1, len(monomials))
        for column, factors in enumerate(monomials):
            powers = Counter(factor for factor in factors if factor < width).values()
            degrees[sum(powers), column] = math.factorial(sum(powers)) / math.prod(
                map(math.factorial, powers)
            )
        self.register_buffer("picks", torch.eye(width + 1)[torch.tensor(monomials).T].transpose(1, 2))
        self.register_buffer("degrees", degrees)

    def forward(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        padded = torch.cat([embedding, torch.ones_like(embedding[:, :1])], dim=1)
        monomials = padded @ self.picks[0]
        for pick in self.picks[1:]:
            monomials = monomials * (padded @ pick)
        return monomials * (self.coefficients[None] @ self.degrees), monomials


class NodeLinear(nn.Module):
    """Each sensor's own linear map, mixed from a shared pool by its embedding."""

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.pool = nn.Linear(inputs, width * outputs)

    def forward(self, signal: Tensor, embedding: Tensor) -> Tensor:
        parts = self.pool(signal).chunk(embedding.shape[1], dim=2)
        mixed: Tensor = parts[0] * embedding[:, :1]
        for at, part in enumerate(parts[1:], 1):
            mixed = mixed + part * embedding[:, at : at + 1]
        return mixed


class Cell(nn.Module):
    """A GRU step in two halves. Each is given its input and state, joined and already spread over the graph."""

    def __init__(self, inputs: int, hidden: int, embedding: nn.Parameter) -> None:
        super().__init__()
        self.embedding = embedding
        self.gates = NodeLinear(inputs + hidden, 2 * hidden, embedding.shape[1])
        self.fresh = NodeLinear(inputs + hidden, hidden, embedding.shape[1])

    def gate(self, spread: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        reset, keep = self.gates(spread, self.embedding).sigmoid().chunk(2, dim=2)
        return reset * state, keep

    def advance(self, spread: Tensor, state: Tensor, keep: Tensor) -> Tensor:
        fresh: Tensor = self.fresh(spread, self.embedding).tanh()
        return fresh + keep * (state - fresh)


class SplitCell(Cell):
    """The same step as stages. A part ends with the share of places in use, so that the sum gives a mean."""

    def pose(self, signal: Tensor, state: Tensor, right: Tensor, present: Tensor) -> Tensor:
        part = right.transpose(1, 2) @ torch.cat([signal, state], dim=2)
        return torch.cat([part.flatten(1), present.sum(1, keepdim=True)], dim=1) / present.shape[1]

    def first(
        self, signal: Tensor, state: Tensor, total: Tensor, left: Tensor, right: Tensor, present: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        reset, keep = self.gate(_spread(signal, state, total, left), state)
        return reset, keep, self.pose(signal, reset, right, present)

    def second(
        self, signal: Tensor, state: Tensor, reset: Tensor, keep: Tensor, total: Tensor, left: Tensor
    ) -> Tensor:
        return self.advance(_spread(signal, reset, total, left), state, keep)


def _spread(signal: Tensor, state: Tensor, total: Tensor, left: Tensor) -> Tensor:
    mean: Tensor = (total[:, :-1] / total[:, -1:]).unflatten(1, (left.shape[2], -1))
    return torch.cat([signal, state], dim=2) + left @ mean


class Network(nn.Module):
    def __init__(self, cell: type[Cell], sensors: int, hidden: int, layers: int, width: int) -> None:
        check_sizes(hidden=(hidden, 512), layers=(layers, 4), embedding=(width, 10))
        super().__init__()
        # Near one point, so that all sensors begin with nearly the same weights from the pool.
        self.embedding = nn.Parameter(width**-0.5 + 0.2 * torch.randn(sensors, width))
        self.cells = nn.ModuleList(cell(hidden if at else 1, hidden, self.embedding) for at in range(layers))
        self.head = zeroed(hidden)

    def at_rest(self, readings: Tensor) -> Tensor:
        return torch.zeros_like(readings[:, :, :1]).expand(-1, -1, self.head.in_features)


class Agcrn(Network):
    """It links only the sensors that one device holds."""

    def forward(self, readings: Tensor, present: Tensor) -> Tensor:
        links, share = (self.embedding @ self.embedding.T).relu(), present / present.sum(1, keepdim=True)

        def spread(signal: Tensor, state: Tensor) -> Tensor:
            joined = torch.cat([signal, state], dim=2)
            return joined + links @ (joined * share[:, :, None])

        signals = list(readings.split(1, dim=2))
        for cell in self.cells:
            assert isinstance(cell, Cell)
            state = self.at_rest(readings)
            for step, signal in enumerate(signals):
                reset, keep = cell.gate(spread(signal, state), state)
                signals[step] = state = cell.advance(spread(signal, reset), state, keep)
        change: Tensor = self.head(signals[-1])
        return change


class FedGtp(Network):
    def __init__(self, factors: nn.Module, sensors: int, hidden: int, layers: int, width: int) -> None:
        super().__init__(SplitCell, sensors, hidden, layers, width)
        self.factors = factors

    def begin(self, readings: Tensor, present: Tensor) -> tuple[Tensor, ...]:
        left, right = (factor * present[:, :, None] for factor in self.factors(self.embedding))
        return left, right, self.at_rest(readings), *readings.split(1, dim=2)


def _staged(factors: nn.Module, sensors: int, hidden: int, layers: int, width: int) -> Recipe:
    body, signals = FedGtp(factors, sensors, hidden, layers, width), [f"x{step}" for step in range(LAGS)]
    plan: list[Step] = [Call("begin", ("readings", "present"), ("left", "right", "rest", *signals))]
    for layer in range(layers):
        state, cell = "rest", f"cells.{layer}"
        for step, signal in enumerate(signals):
            a, sum_a, reset, keep, b, sum_b, new = (f"{name}{layer}.{step}" for name in "aArkbBh")
            plan += [
                Call(f"{cell}.pose", (signal, state, "right", "present"), (a,)),
                Exchange("sum", a, sum_a, BOUND),
                Call(f"{cell}.first", (signal, state, sum_a, "left", "right", "present"), (reset, keep, b)),
                Exchange("sum", b, sum_b, BOUND),
                Call(f"{cell}.second", (signal, state, reset, keep, sum_b, "left"), (new,)),
            ]
            signals[step] = state = new
    plan.append(Call("head", (signals[-1],), ("forecast",)))
    return window_recipe(
        Staged(body, ("readings", "present"), plan, "forecast"), sensors, ("body.embedding",)
    )


def sprt_relu(
    sensors: int = 32, hidden: int = HIDDEN, layers: int = LAYERS, embedding: int = EMBEDDING
) -> Recipe:
    """FedGTP with a ReLU on each embedding."""
    return _staged(SprtRelu(), sensors, hidden, layers, embedding)


def adpt_polu(
    sensors: int = 32,
    hidden: int = HIDDEN,
    layers: int = LAYERS,
    embedding: int = EMBEDDING,
    order: int = ORDER,
) -> Recipe:
    """FedGTP with a learned polynomial of the embeddings' products."""
    check_sizes(embedding=(embedding, 10), order=(order, 6))
    return _staged(AdptPolu(embedding, order), sensors, hidden, layers, embedding)


def agcrn(
    sensors: int = 32, hidden: int = HIDDEN, layers: int = LAYERS, embedding: int = EMBEDDING
) -> Recipe:
    """FedGTP's central form on one device; on several, FedGTP with no links between them."""
    return window_recipe(Agcrn(Cell, sensors, hidden, layers, embedding), sensors, ("embedding",))
