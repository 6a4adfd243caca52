"""Operators that read or write at places given by a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from model_export.exporter.expression import Node, concat, ints, op, reshape, several
from model_export.exporter.lowering.algebra import transposed
from model_export.exporter.lowering.rules import Operand, Traced, filled, lowers, shaped, typed


@lowers("embedding")
def _embedding(out: Tensor, table: Traced, rows: Traced, *options: Any) -> Node:
    return op("Gather", table.node, rows.node)


@lowers("embedding_dense_backward")
def _embedding_backward(
    out: Tensor, gradient: Traced, rows: Traced, count: int, padding_row: int, by_frequency: bool
) -> Node:
    if by_frequency:
        raise NotImplementedError("with scale_grad_by_freq")
    places = reshape(typed(rows, torch.int64), (*rows.shape, 1))
    table = op("ScatterND", filled(0, out), places, gradient.node, reduction="add")
    if padding_row < 0:
        return table
    return op("ScatterND", table, ints([padding_row]), op("Expand", typed(0, out.dtype), ints(out.shape[1:])))


@lowers("index_select")
def _index_select(out: Tensor, value: Traced, axis: int, places: Traced) -> Node:
    return op("Gather", value.node, shaped(places, places.shape or (1,)), axis=axis)


@lowers("gather")
def _gather(out: Tensor, value: Traced, axis: int, places: Traced, **options: Any) -> Node:
    return op("GatherElements", value.node, places.node, axis=axis)


@lowers("scatter.src", "scatter.value")
def _scatter(
    out: Tensor, base: Traced, axis: int, places: Traced, source: Operand, how: str = "none"
) -> Node:
    if not isinstance(source, Traced):
        updates = op("Expand", typed(source, out.dtype), ints(places.shape))
    elif source.shape != places.shape:
        updates = op("Slice", source.node, ints([0] * source.rank), ints(places.shape))
    else:
        updates = source.node
    return op("ScatterElements", base.node, places.node, updates, axis=axis, reduction=how)


@lowers("scatter_add")
def _scatter_add(out: Tensor, base: Traced, axis: int, places: Traced, source: Traced) -> Node:
    return _scatter(out, base, axis, places, source, "add")


@lowers("scatter_reduce")
def _scatter_reduce(
    out: Tensor, base: Traced, axis: int, places: Traced, source: Traced, how: str, include_self: bool = True
) -> Node:
    reductions = {"sum": ("add", 0), "amax": ("max", -np.inf), "amin": ("min", np.inf)}
    if how not in reductions:
        raise NotImplementedError(f"with {how}")
    reduction, neutral = reductions[how]
    if not include_self:
        base = Traced(_scatter(out, base, axis, places, neutral), base.shape, base.dtype)
    return _scatter(out, base, axis, places, source, reduction)


class _Selection:
    """NumPy's advanced indexing in the terms of GatherND, which wants the indexed axes first."""

    def __init__(self, value: Traced, indices: Sequence[Traced | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise NotImplementedError("with a mask, whose result has no fixed shape (use torch.where)")
        axes = list(given)
        rest = [axis for axis in range(value.rank) if axis not in given]
        common = np.broadcast_shapes(*(index.shape for index in given.values()))
        spread = [op("Expand", typed(index, torch.int64), ints(common)) for index in given.values()]
        self.places = concat([reshape(index, (*common, 1)) for index in spread], -1)
        self.to_front = axes + rest
        # Adjacent indexed axes stay where they were in the result; scattered ones go first.
        ahead = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        shape = [*common, *(value.shape[axis] for axis in rest)]
        moved = range(len(common), len(common) + ahead)
        self.to_result = [*moved, *range(len(common)), *range(moved.stop, len(shape))]
        self.result_shape = [shape[axis] for axis in self.to_result]


@lowers("index", "_unsafe_index")
def _index(out: Tensor, value: Traced, indices: Sequence[Traced | None]) -> Node:
    selection = _Selection(value, indices)
    picked = op("GatherND", transposed(value.node, selection.to_front), selection.places)
    return transposed(picked, selection.to_result)


@lowers("index_put", "_unsafe_index_put", "_index_put_impl")
def _index_put(
    out: Tensor,
    base: Traced,
    indices: Sequence[Traced | None],
    source: Traced,
    add: bool = False,
    *options: Any,
) -> Node:
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and not source.rank and not add:
        return op("Where", shaped(mask, mask.shape + (1,) * (base.rank - mask.rank)), source.node, base.node)
    selection = _Selection(base, indices)
    spread = op("Expand", typed(source, out.dtype), ints(selection.result_shape))
    updates = transposed(spread, np.argsort(selection.to_result).tolist())
    fronted = transposed(base.node, selection.to_front)
    written = op("ScatterND", fronted, selection.places, updates, reduction="add" if add else "none")
    return transposed(written, np.argsort(selection.to_front).tolist())


@lowers("topk")
def _top(
    out: Sequence[Tensor],
    value: Traced,
    count: int,
    axis: int = -1,
    largest: bool = True,
    ordered: bool = True,
) -> list[Node]:
    return several("TopK", 2, value.node, ints([count]), axis=axis, largest=int(largest))


@lowers("sort.default")
def _sort(out: Sequence[Tensor], value: Traced, axis: int = -1, descending: bool = False) -> list[Node]:
    return _top(out, value, value.shape[axis], axis, descending)
