"""Frees a trace from its batch size.

Two traces at different sizes differ only in some constants: shapes, and the divisors of means. Each is
fitted as a function of the size. The gradient check then tries the fit at sizes that it has not seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from fleet_core.artifact.manifest import Demand
from model_export.exporter.expression import (
    CONSTANT,
    INPUT,
    Node,
    constant,
    op,
    ordered,
    placeholder,
    substitute,
)
from model_export.exporter.subject import Subject
from model_export.exporter.tracing import Function, Trace, trace

_PRIMES = (17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)
_POWERS = (1, -1, 2, -2, 0.5, -0.5)


@dataclass(frozen=True)
class Program:
    """A function of the weights and a batch of any size."""

    template: Trace
    size: Node  # a placeholder for the batch size
    results: list[Node]
    draws: Demand
    tensor_bytes: Demand

    def apply(
        self, parameters: Sequence[Node], batch: Sequence[Node], size: Node, draws: Node | None = None
    ) -> list[Node]:
        """Its results on these nodes. `batch` may stop short of targets that it does not use."""
        given = dict(zip(self.template.parameters, parameters, strict=True))
        given |= dict(zip(self.template.batch, batch, strict=False))
        return substitute(
            self.results, given | {self.size: size} | ({self.template.draws: draws} if draws else {})
        )


def trace_sizes(subject: Subject) -> tuple[int, int]:
    """Two batch sizes that cannot be mistaken for any of the model's own lengths."""
    shapes = [span.shape for span in subject.spans] + [port.shape for port in subject.ports]
    lengths = {length for shape in shapes for length in shape}
    small, large, *_ = sorted(_PRIMES, key=lambda prime: prime in lengths)
    return small, large


def trace_program(subject: Subject, function: Function) -> Program:
    sizes = trace_sizes(subject)
    first, second = (trace(subject, function, size) for size in sizes)
    ours, theirs = ordered(first.results), ordered(second.results)
    size = placeholder(np.int64, [])
    try:
        twins = dict(zip(ours, theirs, strict=True))
        if not all(_alike(node, twin, twins) for node, twin in twins.items()):
            raise ValueError
        targets = {node.inputs[1] for node in ours if node.kind == "Reshape"}
        fitted = {
            node: _fit(node.value, twin.value, sizes, size, node in targets)
            for node, twin in twins.items()
            if node.kind == CONSTANT and node.value.tobytes() != twin.value.tobytes()
        }
    except ValueError:
        raise subject.refusal(
            "what it computes changes with the number of examples, or from one call to the next. "
            "Replace loops over examples with tensor operations, and keep no state in Python"
        ) from None
    return Program(
        first,
        size,
        substitute(first.results, fitted),
        _demand(first.draw_count, second.draw_count, sizes),
        _demand(first.tensor_bytes, second.tensor_bytes, sizes),
    )


def _alike(node: Node, twin: Node, twins: dict[Node, Node]) -> bool:
    if node.kind != twin.kind or tuple(twins[one] for one in node.inputs) != twin.inputs:
        return False
    if node.kind == CONSTANT:
        return bool(node.value.shape == twin.value.shape)
    return node.kind == INPUT or node.attributes == twin.attributes


def _demand(first: int, second: int, sizes: tuple[int, int]) -> Demand:
    each = max(0, (second - first) // (sizes[1] - sizes[0]))
    return Demand(max(0, first - each * sizes[0]), each)


def _fit(
    first: NDArray[Any], second: NDArray[Any], sizes: tuple[int, int], size: Node, is_target: bool
) -> Node:
    """An expression in `size` that takes these two values. Raises ValueError if none is found."""
    if is_target and np.count_nonzero(first != second) == 1 and (first > 0).all():
        return constant(np.where(first == second, first, -1))  # Reshape works the length out itself
    if first.dtype == np.int64:
        squared = (first != second) & (first * sizes[1] ** 2 == second * sizes[0] ** 2)
        square = np.where(squared, first // sizes[0] ** 2, 0)
        slope, rest = np.divmod(np.where(squared, 0, second - first), sizes[1] - sizes[0])
        if rest.any():
            raise ValueError
        factor = constant(square) * size + constant(slope) if squared.any() else constant(slope)
        return factor * size + constant(np.where(squared, 0, first - slope * sizes[0]))
    if first.ndim or first.dtype.kind != "f":
        raise ValueError
    real = op("Cast", size, to=onnx.helper.np_dtype_to_tensor_dtype(first.dtype))
    for power in _POWERS:
        scale = float(first) / sizes[0] ** power
        if np.isclose(scale * sizes[1] ** power, second, rtol=1e-6, atol=0):
            return op("Pow", real, constant(power, first.dtype)) * constant(scale, first.dtype)
    # What is left comes from unbiased variances: a count less a correction, or something divided by that.
    if first % 1 == second % 1 == 0:
        return _line(float(first), float(second), sizes, real, first.dtype)
    if not first or not second:
        raise ValueError
    return op("Reciprocal", _line(1 / float(first), 1 / float(second), sizes, real, first.dtype))


def _line(first: float, second: float, sizes: tuple[int, int], size: Node, dtype: np.dtype[Any]) -> Node:
    slope = (second - first) / (sizes[1] - sizes[0])
    return size * constant(slope, dtype) + constant(first - slope * sizes[0], dtype)
