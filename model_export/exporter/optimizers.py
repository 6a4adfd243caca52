"""Adam and SGD as expressions. They take the same steps as `torch.optim.AdamW` and `torch.optim.SGD`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from model_export.exporter.expression import Node, constant, op, placeholder
from model_export.exporter.lowering.rules import cast

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Optimizer:
    moments: tuple[str, ...]
    schedule: dict[Node, Node]  # from the placeholder of a number that changes each step to all its values
    update: Callable[..., tuple[Node, ...]]  # (gradient, weights, *moments) to (weights, *moments)


def sgd(rate: Node, step_numbers: Node, weight_decay: float) -> Optimizer:
    def update(gradient: Node, weights: Node) -> tuple[Node, ...]:
        return (_decayed(weights, rate, weight_decay) - gradient * rate,)

    return Optimizer((), {}, update)


def adam(rate: Node, step_numbers: Node, weight_decay: float) -> Optimizer:
    """Kingma and Ba (2015), with the decoupled weight decay of Loshchilov and Hutter (2019).

    The moments are kept as decaying sums, not averages. Their factors of 1 - beta and their bias corrections
    then fold into two numbers a step, which saves four passes over the weights.
    """

    def total_weight(beta: float) -> Node:
        one, decay = constant(1, np.float64), constant(beta, np.float64)
        return cast((one - op("Pow", decay, step_numbers)) / (one - decay), torch.float32)

    root = op("Sqrt", total_weight(BETA_2))
    stride, floor = placeholder(np.float32, []), placeholder(np.float32, [])

    def update(gradient: Node, weights: Node, first: Node, second: Node) -> tuple[Node, ...]:
        first = first * BETA_1 + gradient
        second = second * BETA_2 + gradient * gradient
        change = first / (op("Sqrt", second) + floor) * stride
        return _decayed(weights, rate, weight_decay) - change, first, second

    schedule = {stride: root / total_weight(BETA_1) * rate, floor: root * EPSILON}
    return Optimizer(("first_moment", "second_moment"), schedule, update)


def _decayed(weights: Node, rate: Node, weight_decay: float) -> Node:
    return weights * (rate * -weight_decay + 1.0) if weight_decay else weights
