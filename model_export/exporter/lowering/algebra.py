"""Matrix products, convolutions and reductions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from model_export.exporter.expression import Node, ints, op, reshape
from model_export.exporter.lowering.rules import RULES, Traced, cast, lowers, shaped, typed

Axes = int | Sequence[int] | None


def transposed(node: Node, order: Sequence[int]) -> Node:
    """Permutes axes, at no cost where it undoes a transpose or follows a matrix product."""
    if node.kind == "Transpose":
        node, order = node.inputs[0], [node.attributes["perm"][axis] for axis in order]
    if list(order) == sorted(order):
        return node
    if node.kind == "Gemm" and len(node.inputs) == 2:
        flips = node.attributes
        return op("Gemm", *reversed(node.inputs), transA=1 - flips["transB"], transB=1 - flips["transA"])
    return op("Transpose", node, perm=list(order))


def _gemm(left: Traced, right: Traced, *bias: Node, **scales: float) -> Node:
    flips = [int(factor.node.kind == "Transpose") for factor in (left, right)]
    factors = [
        one.node.inputs[0] if flip else one.node for one, flip in zip((left, right), flips, strict=True)
    ]
    return op("Gemm", *factors, *bias, transA=flips[0], transB=flips[1], **scales)


@lowers("mm")
def _product(out: Tensor, left: Traced, right: Traced) -> Node:
    return _gemm(left, right)


@lowers("addmm")
def _linear(out: Tensor, bias: Traced, left: Traced, right: Traced, **scales: float) -> Node:
    return _gemm(left, right, bias.node, **{name: float(scale) for name, scale in scales.items()})


@lowers("bmm", "mv", "dot")
def _batched_product(out: Tensor, left: Traced, right: Traced) -> Node:
    return op("MatMul", left.node, right.node)


@lowers("convolution")
def _convolution(
    out: Tensor,
    value: Traced,
    kernel: Traced,
    bias: Traced | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Node:
    def each(sizes: Sequence[int]) -> list[int]:
        return list(sizes) * ((value.rank - 2) // len(sizes))

    inputs = [value.node, kernel.node, *([bias.node] if bias else [])]
    layout = {
        "strides": each(stride),
        "pads": each(padding) * 2,
        "dilations": each(dilation),
        "group": groups,
    }
    if is_transposed:
        return op("ConvTranspose", *inputs, output_padding=each(output_padding), **layout)
    return op("Conv", *inputs, **layout)


def _reduce(
    kind: str, out: Tensor, value: Traced, axes: Axes = None, keep: bool = False, **options: Any
) -> Node:
    if out.dtype == torch.bool:
        counted = Traced(cast(typed(value, torch.bool), torch.int32), value.shape, torch.int32)
        return cast(_reduce(kind, out.int(), counted, axes, keep), torch.bool)
    if not value.rank:
        return typed(value, out.dtype)
    chosen = [axes] if isinstance(axes, int) else axes or range(value.rank)
    return op(kind, typed(value, out.dtype), ints(chosen), keepdims=int(keep))


_REDUCTIONS = {
    "ReduceMean": ("mean",),
    "ReduceProd": ("prod",),
    "ReduceMax": ("amax", "max.default", "any"),
    "ReduceMin": ("amin", "min.default", "all"),
}
RULES.update({name: partial(_reduce, kind) for kind, names in _REDUCTIONS.items() for name in names})


@lowers("sum")
def _sum(out: Tensor, value: Traced, axes: Axes = None, keep: bool = False, **options: Any) -> Node:
    leading = sorted(axis % max(value.rank, 1) for axis in axes) if isinstance(axes, Sequence) else []
    if (
        out.dtype != torch.float32
        or not 0 < len(leading) < value.rank
        or leading != list(range(len(leading)))
    ):
        return _reduce("ReduceSum", out, value, axes, keep)
    # A bias's gradient. As a product with ones it runs several times faster than as ReduceSum.
    rows = math.prod(value.shape[: len(leading)])
    ones = op("Expand", 1.0, ints([rows, 1]))
    matrix = (
        reshape(typed(value, out.dtype), [rows, out.numel()]) if value.rank > 2 else typed(value, out.dtype)
    )
    return reshape(op("Gemm", ones, matrix, transA=1, transB=0), out.shape)


def _place_of(kind: str, out: Tensor, value: Traced, axis: int | None = None, keep: bool = False) -> Node:
    node = shaped(value, (-1,)) if axis is None else value.node
    return reshape(op(f"Arg{kind}", node, axis=axis or 0), out.shape)


def _extreme(kind: str, out: Sequence[Tensor], value: Traced, axis: int, keep: bool = False) -> list[Node]:
    return [_reduce(f"Reduce{kind}", out[0], value, axis, keep), _place_of(kind, out[1], value, axis)]


RULES.update({f"arg{kind.lower()}": partial(_place_of, kind) for kind in ("Max", "Min")})
RULES.update({f"{kind.lower()}.dim": partial(_extreme, kind) for kind in ("Max", "Min")})


@lowers("cumsum")
def _running_sum(out: Tensor, value: Traced, axis: int, **options: Any) -> Node:
    return op("CumSum", typed(value, out.dtype), typed(axis, torch.int64))


@lowers("_softmax")
def _softmax(out: Tensor, value: Traced, axis: int, widen: bool) -> Node:
    return op("Softmax", value.node, axis=axis)


@lowers("_log_softmax")
def _log_softmax(out: Tensor, value: Traced, axis: int, widen: bool) -> Node:
    return op("LogSoftmax", value.node, axis=axis)
