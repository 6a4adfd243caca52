"""The table of lowering rules, and what they have in common.

A rule takes the operator's actual result, for its shape and type, and then the operator's arguments with
each tensor as a `Traced`. It sees fixed shapes only. It raises NotImplementedError for a case it lacks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from onnx import helper

from model_export.exporter.expression import CONSTANT, Node, constant, ints, op, reshape

Rule = Callable[..., Node | Sequence[Node]]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}  # by ATen name: "add" for every overload, or "max.dim" for one


@dataclass(frozen=True)
class Traced:
    """A tensor in the model, and the expression that computes it."""

    node: Node
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)


Operand = Traced | float


def lowers(*names: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise NotImplementedError(f"on {dtype}") from None


def cast(node: Node, dtype: torch.dtype) -> Node:
    return op("Cast", node, to=helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))


def typed(value: Operand, dtype: torch.dtype) -> Node:
    """A tensor or a number as the given type. ONNX, unlike PyTorch, never promotes."""
    if not isinstance(value, Traced):
        return constant(value, numpy_type(dtype))
    return value.node if value.dtype == dtype else cast(value.node, dtype)


def shaped(value: Traced, shape: Sequence[int]) -> Node:
    return value.node if value.shape == tuple(shape) else reshape(value.node, shape)


def filled(value: float, like: torch.Tensor | Traced) -> Node:
    number = typed(value, like.dtype)
    return op("Expand", number, ints(like.shape)) if like.shape else number


def is_filled(node: Node, value: float) -> bool:
    source = node.inputs[0] if node.kind == "Expand" else node
    return source.kind == CONSTANT and not source.value.ndim and bool(source.value == value)
