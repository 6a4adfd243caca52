"""The graph that sums per-example clipped gradients, in a fast form and in one that suits every model.

Both take the same inputs: `weights`, `clip`, and each port as (examples, 1, ...).
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from model_export.exporter.batching import Program, trace_program
from model_export.exporter.blocks import Blocks
from model_export.exporter.expression import Node, add_if, concat, ints, op, placeholder, reshape, scan
from model_export.exporter.graphs import Rows, axis_length, vector
from model_export.exporter.subject import Subject
from model_export.exporter.writing import Output, write_model


def scanned_graph(subject: Subject, gradient: Program) -> bytes:
    """Takes one example at a time, so that examples cannot mix and memory does not grow with their number."""
    weights, clip = vector("weights", subject.weights.size), placeholder(np.float32, [], "clip")
    blocks, rows = Blocks(subject.shared_spans), Rows(subject.ports, gradient, 1)
    _, *gradients = rows.apply(Blocks(subject.spans).cut(weights))
    parts = blocks.pack(gradients[: len(blocks.spans)])
    norm = op("Sqrt", op("Sum", *(op("ReduceSumSquare", part, keepdims=0) for part in parts)))

    sums = blocks.placeholders()
    added = add_if(_is_finite(norm), sums, _shrinking(norm, clip), lambda by: [part * by for part in parts])
    zeros = [op("Expand", 0.0, ints(total.attributes["shape"])) for total in sums]
    last = scan(dict(zip(sums, zeros, strict=True)), rows.arrays, added)
    total = Output("gradient", blocks.join(last), [subject.shared])
    return write_model([weights, clip, *rows.arrays.values()], [total])


def factored_graph(subject: Subject) -> bytes | None:
    """Takes all examples at once. None unless each shared parameter belongs to a linear layer used once.

    There an example's gradient is the outer product of two rows, and its norm is the product of theirs, so
    it is never formed (Goodfellow 2015, "Efficient per-example gradient computations").
    """
    weights, clip = vector("weights", subject.weights.size), placeholder(np.float32, [], "clip")
    arrays = [placeholder(port.dtype, ["steps", 1, *port.shape], port.feed) for port in subject.ports]
    batch = [reshape(array, [-1, *port.shape]) for array, port in zip(arrays, subject.ports, strict=True)]
    size = axis_length(arrays[0], 0)
    program = trace_program(subject, partial(_gradients_of_lone_examples, subject))
    gradients = program.apply(Blocks(subject.spans).cut(weights), batch, size)
    products = [node.inputs[0] if node.kind == "Reshape" else node for node in gradients]
    if not all(node.kind == "Gemm" and node.attributes == {"transA": 1, "transB": 0} for node in products):
        return None
    if any(len(node.inputs) > 2 for node in products):
        return None

    # With several rows to an example this reshape fails, and the export's check falls back on the scan.
    column = concat([reshape(size, [1]), ints([1])])

    def row_norms(rows: Node) -> Node:
        return op("Reshape", op("Sqrt", op("ReduceSumSquare", rows, ints([1]))), column)

    norms = [row_norms(node.inputs[0]) * row_norms(node.inputs[1]) for node in products]
    norm = op("Sqrt", op("Sum", *(one * one for one in norms)))
    finite = reshape(_is_finite(norm), [-1])

    def kept(rows: Node) -> Node:
        return op("Gather", rows, reshape(op("NonZero", finite), [-1]))

    by = kept(_shrinking(norm, clip))
    sums = [op("Gemm", kept(node.inputs[0]) * by, kept(node.inputs[1]), transA=1) for node in products]
    total = Output("gradient", concat([reshape(one, [-1]) for one in sums]), [subject.shared])
    return write_model([weights, clip, *arrays], [total])


def _gradients_of_lone_examples(
    subject: Subject, parameters: Mapping[str, Tensor], batch: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Summed over the examples. Under vmap no example can affect another, whatever the model and loss do."""
    losses = torch.vmap(lambda *example: subject.loss(parameters, [one[None] for one in example]))(*batch)
    return torch.autograd.grad(losses.sum(), [parameters[span.name] for span in subject.shared_spans])


def _is_finite(norm: Node) -> Node:
    return op("Less", norm, np.inf)  # false for NaN too


def _shrinking(norm: Node, clip: Node) -> Node:
    return clip / op("Max", norm, clip)
