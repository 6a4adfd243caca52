"""Builds the step and inference graphs around the traced model. docs/artifacts.md lists their inputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx

from fleet_core.artifact.manifest import Port
from fleet_core.artifact.runtime import PROXIMAL_AXIS
from model_export.exporter.batching import Program
from model_export.exporter.blocks import Blocks
from model_export.exporter.expression import Node, add_if, concat, constant, ints, op, placeholder, scan
from model_export.exporter.optimizers import adam, sgd
from model_export.exporter.subject import Subject
from model_export.exporter.writing import Output, write_model


def inference_graph(subject: Subject, predict: Program) -> bytes:
    weights = vector("weights", subject.weights.size)
    batch = [placeholder(port.dtype, ["batch", *port.shape], port.feed) for port in subject.inputs]
    parameters = Blocks(subject.spans).cut(weights)
    (prediction,) = predict.apply(parameters, batch, axis_length(batch[0], 0))
    return write_model(
        [weights, *batch], [Output("prediction", prediction, ["batch", *subject.output.shape])]
    )


def step_graph(subject: Subject, gradient: Program) -> bytes:
    """Many optimizer steps in one call. `gradient` gives the loss and then each span's gradient."""
    blocks, recipe = Blocks(subject.spans), subject.recipe
    rate = placeholder(np.float32, [], "learning_rate")
    numbers = placeholder(np.float64, ["steps"], "step_numbers")
    optimizer = (adam if recipe.optimizer == "adam" else sgd)(rate, numbers, recipe.weight_decay)
    vectors = {name: vector(name, subject.weights.size) for name in ("weights", *optimizer.moments)}
    anchor = vector("anchor", subject.shared)
    proximal = placeholder(np.float32, [PROXIMAL_AXIS], "proximal")
    rows = Rows(subject.ports, gradient, "batch")

    states = [blocks.placeholders() for _ in vectors]
    loss, *gradients = rows.apply(blocks.unpack(states[0]))
    pulled = _pull(blocks, blocks.pack(gradients), states[0], anchor, proximal)
    updated = [optimizer.update(*block) for block in zip(pulled, *states, strict=True)]

    weights, *moments = vectors.values()
    starts = [blocks.pack(blocks.cut(flat)) for flat in (weights, *map(_flushed, moments))]
    first = {
        state: start for pair in zip(states, starts, strict=True) for state, start in zip(*pair, strict=True)
    }
    following = [node for nodes in zip(*updated, strict=True) for node in nodes]
    *last, losses = scan(first, rows.arrays | optimizer.schedule, [*following, loss])
    count = len(states[0])
    outputs = [
        Output(f"new_{name}", blocks.join(last[index * count : (index + 1) * count]), subject.weights.shape)
        for index, name in enumerate(vectors)
    ]
    inputs = [*vectors.values(), rate, numbers, anchor, proximal, *rows.arrays.values()]
    return write_model(inputs, [*outputs, Output("losses", losses, ["steps"])])


def axis_length(array: Node, axis: int) -> Node:
    return op("Gather", op("Shape", array), constant(axis, np.int64))


class Rows:
    """The inputs that a scan takes one row of at each step: the batch, and the random numbers."""

    def __init__(self, ports: Sequence[Port], program: Program, batch_size: int | str) -> None:
        self._program = program
        self._batch = [placeholder(port.dtype, [batch_size, *port.shape]) for port in ports]
        self.arrays = {
            row: placeholder(port.dtype, ["steps", batch_size, *port.shape], port.feed)
            for row, port in zip(self._batch, ports, strict=True)
        }
        self._draws = placeholder(np.uint16, ["draws"])
        if program.draws.at(1):
            self.arrays[self._draws] = placeholder(np.uint16, ["steps", "draws"], "draws")

    def apply(self, parameters: Sequence[Node]) -> list[Node]:
        size = axis_length(self.arrays[self._batch[0]], 1)
        return self._program.apply(parameters, self._batch, size, self._draws)


def vector(name: str, size: int) -> Node:
    return placeholder(np.float32, [size], name)


def _flushed(moment: Node) -> Node:
    """Rounds what is below 1e-32 to zero. A dead unit's moment would otherwise stay denormal for good."""
    return moment + 1e-24 - 1e-24


def _pull(
    blocks: Blocks, gradients: list[Node], weights: Sequence[Node], anchor: Node, proximal: Node
) -> list[Node]:
    """Adds the gradient of proximal / 2 * |shared weights - anchor|^2, if `proximal` is not empty."""
    shared = [span for span in blocks.spans if span.shared]
    if not shared:
        return gradients
    strength = op("ReduceSum", proximal, keepdims=0)
    zeros = [op("Expand", 0.0, ints(span.shape)) for span in blocks.spans[len(shared) :]]
    anchors = blocks.pack([*Blocks(shared).cut(anchor), *zeros])
    wanted = op("Cast", op("Shape", proximal), to=onnx.TensorProto.BOOL)
    pulled = []
    for spans, gradient, weight, target in zip(blocks.members, gradients, weights, anchors, strict=True):
        if not spans[0].shared:
            pulled.append(gradient)
            continue
        scale = strength
        if not spans[-1].shared:
            scale = concat([op("Expand", strength * float(span.shared), ints([span.size])) for span in spans])
        pulled += add_if(wanted, [gradient], weight, partial(_spring, target, scale))
    return pulled


def _spring(anchor: Node, strength: Node, weight: Node) -> list[Node]:
    return [(weight - anchor) * strength]
