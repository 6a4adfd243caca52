"""Operators that make, reshape, cut and join tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from model_export.exporter.expression import Node, concat, ints, op, reshape, split
from model_export.exporter.lowering.algebra import transposed
from model_export.exporter.lowering.rules import Operand, Traced, cast, filled, lowers, shaped, typed


@lowers("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy")
@lowers("view", "_unsafe_view", "view_copy", "squeeze", "unsqueeze")
@lowers("prims.view_of", "prims.squeeze", "prims.split_dim", "prims.collapse_view", "prims.reshape")
def _view(out: Tensor, value: Traced, *arguments: Any, **placement: Any) -> Node:
    if out.dtype != value.dtype:
        raise NotImplementedError("to another type")
    return shaped(value, out.shape)


@lowers("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
@lowers("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted")
def _zeros(out: Tensor, *arguments: Any, **placement: Any) -> Node:
    return filled(0, out)


@lowers("ones", "ones_like", "new_ones")
def _ones(out: Tensor, *arguments: Any, **placement: Any) -> Node:
    return filled(1, out)


@lowers("full", "full_like", "new_full", "fill", "scalar_tensor")
def _full(out: Tensor, *arguments: Any, **placement: Any) -> Node:
    value: Operand = arguments[-1]
    return op("Expand", typed(value, out.dtype), ints(out.shape)) if out.ndim else typed(value, out.dtype)


@lowers("arange")
def _range(out: Tensor, *bounds: float, **placement: Any) -> Node:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    counted = op("Range", *(typed(bound, torch.int64) for bound in (0, len(out), 1)))
    return cast(counted, out.dtype) * typed(step, out.dtype) + typed(start, out.dtype)


@lowers("expand")
def _expand(out: Tensor, value: Traced, *arguments: Any, **options: Any) -> Node:
    return value.node if value.shape == out.shape else op("Expand", value.node, ints(out.shape))


@lowers("prims.broadcast_in_dim")
def _broadcast(out: Tensor, value: Traced, shape: Sequence[int], axes: Sequence[int]) -> Node:
    lengths = dict(zip(axes, value.shape, strict=True))
    return op("Expand", shaped(value, [lengths.get(axis, 1) for axis in range(out.ndim)]), ints(shape))


@lowers("repeat")
def _repeat(out: Tensor, value: Traced, repeats: Sequence[int]) -> Node:
    return op("Tile", shaped(value, (1,) * (out.ndim - value.rank) + value.shape), ints(repeats))


@lowers("permute")
def _permute(out: Tensor, value: Traced, axes: Sequence[int]) -> Node:
    order = [axis % value.rank for axis in axes]
    moved = [axis for axis in order if value.shape[axis] != 1]
    if order != [1, 0] and moved == sorted(moved):
        return shaped(value, out.shape)
    return transposed(value.node, order)


@lowers("t", "transpose")
def _transpose(out: Tensor, value: Traced, first: int = 0, second: int = -1) -> Node:
    order = list(range(value.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(out, value, order)


@lowers("cat")
def _concatenate(out: Tensor, parts: Sequence[Traced], axis: int = 0) -> Node:
    return concat([typed(part, out.dtype) for part in parts if 0 not in part.shape], axis)


@lowers("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(out: Sequence[Tensor], value: Traced, sizes: object, axis: int = 0) -> list[Node]:
    return split(value.node, [part.shape[axis] for part in out], axis)


@lowers("unbind")
def _unbind(out: Sequence[Tensor], value: Traced, axis: int = 0) -> list[Node]:
    return [reshape(part, out[0].shape) for part in split(value.node, [1] * len(out), axis)]


def _cut(node: Node, axis: int, start: int, stop: int, step: int = 1) -> Node:
    return op("Slice", node, ints([start]), ints([stop]), ints([axis]), ints([step]))


@lowers("slice")
def _slice(
    out: Tensor, value: Traced, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Node:
    if value.shape == out.shape:
        return value.node
    node, bounds = value.node, slice(start, end, step).indices(value.shape[axis])
    if node.kind == "Gemm" and len(node.inputs) == 2 and axis % 2:
        # Of the gradient of a concatenation, often only an embedding's few columns are wanted.
        left, right = node.inputs
        return op("Gemm", left, _cut(right, 1 - node.attributes["transB"], *bounds), **node.attributes)
    return _cut(node, axis, *bounds)


@lowers("select")
def _select(out: Tensor, value: Traced, axis: int, index: int) -> Node:
    return op("Gather", value.node, typed(index, torch.int64), axis=axis)


@lowers("slice_scatter")
def _replace_slice(
    out: Tensor,
    base: Traced,
    part: Traced,
    axis: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Node:
    length = base.shape[axis]
    first, stop, _ = slice(start, end, step).indices(length)
    if step != 1:
        along = [1] * base.rank
        along[axis] = -1
        places = reshape(op("Range", *(typed(bound, torch.int64) for bound in (first, stop, step))), along)
        return op("ScatterElements", base.node, op("Expand", places, ints(part.shape)), part.node, axis=axis)
    before = [_cut(base.node, axis, 0, first)] if first else []
    after = [_cut(base.node, axis, stop, length)] if stop < length else []
    return concat([*before, typed(part, out.dtype), *after], axis)


@lowers("select_scatter")
def _replace_row(out: Tensor, base: Traced, row: Traced, axis: int, index: int) -> Node:
    shape = list(base.shape)
    index, shape[axis] = index % shape[axis], 1
    part = Traced(reshape(row.node, shape), tuple(shape), row.dtype)
    return _replace_slice(out, base, part, axis, index, index + 1)


@lowers("flip")
def _flip(out: Tensor, value: Traced, axes: Sequence[int]) -> Node:
    node = value.node
    for axis in axes:
        node = _cut(node, axis, -1, -value.shape[axis] - 1, -1)
    return node


@lowers("constant_pad_nd")
def _pad(out: Tensor, value: Traced, widths: Sequence[int], fill: float = 0) -> Node:
    widths = [*widths, *[0] * (2 * value.rank - len(widths))]  # in pairs, from the last axis back
    return op("Pad", value.node, ints([*widths[-2::-2], *widths[::-2]]), typed(fill, out.dtype))
