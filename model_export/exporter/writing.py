"""Writes expressions as ONNX files, with short names and nothing that a device does not need."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from model_export.exporter.expression import CONSTANT, GATE, INPUT, PICK, Body, Node, ordered, signature

OPSET = 18
IR_VERSION = 8


class Output(NamedTuple):
    """A float32 result of a model."""

    name: str
    node: Node
    shape: Sequence[int | str]


def write_model(
    inputs: Sequence[Node], outputs: Sequence[Output], parameters: Mapping[Node, str] = {}
) -> bytes:
    """A model with the given placeholders as inputs. `parameters` gives names to some of its constants."""
    names = {node: [node.attributes["name"]] for node in inputs} | {n: [p] for n, p in parameters.items()}
    fresh = (np.base_repr(number, 36) for number in itertools.count())
    graph = _graph(inputs, [one.node for one in outputs], names, fresh, [one.name for one in outputs])
    graph.initializer.extend(numpy_helper.from_array(node.value, name) for node, name in parameters.items())
    for declared, output in zip(graph.output, outputs, strict=True):
        declared.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, output.shape))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return bytes(model.SerializeToString())


def _graph(
    inputs: Sequence[Node],
    results: Sequence[Node],
    outer: Mapping[Node, list[str]],
    fresh: Iterator[str],
    titles: Sequence[str] = (),
) -> onnx.GraphProto:
    graph = onnx.GraphProto(name="g")
    names = {node: [next(fresh)] for node in inputs if node not in outer} | dict(outer)
    for node in inputs:
        element = helper.np_dtype_to_tensor_dtype(node.attributes["dtype"])
        graph.input.append(helper.make_tensor_value_info(names[node][0], element, node.attributes["shape"]))

    written: dict[object, list[str]] = {}
    for node in ordered(results, names):
        assert node.kind != INPUT, "an expression uses a placeholder that its graph does not have"
        arguments = tuple(names[one][0] for one in node.inputs)
        if node.kind in (PICK, GATE):
            names[node] = [names[node.inputs[0]][node.attributes.get("index", 0)]]
        elif (key := signature(node, arguments)) in written:
            names[node] = written[key]
        elif node.kind == CONSTANT:
            names[node] = written[key] = [next(fresh)]
            graph.initializer.append(numpy_helper.from_array(node.value, names[node][0]))
        else:
            attributes = {name: _attribute(value, names, fresh) for name, value in node.attributes.items()}
            names[node] = written[key] = [next(fresh) for _ in range(node.outputs)]
            graph.node.append(helper.make_node(node.kind, arguments, names[node], **attributes))

    # Each output must be made by a node of this very graph, and under a name of its own.
    unclaimed = {name for made in graph.node for name in made.output}
    for index, result in enumerate(results):
        name = title = names[result][0]
        if titles or name not in unclaimed:
            title = titles[index] if titles else next(fresh)
            graph.node.append(helper.make_node("Identity", [name], [title]))
        unclaimed.discard(name)
        graph.output.append(helper.make_tensor_value_info(title, onnx.TensorProto.FLOAT, None))
    return graph


def _attribute(value: Any, names: Mapping[Node, list[str]], fresh: Iterator[str]) -> Any:
    return _graph(value.inputs, value.results, names, fresh) if isinstance(value, Body) else value
