"""ONNX computations as expressions: nodes that point at their inputs, and have no names until written."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Kinds of node that are not ONNX operators.
INPUT, CONSTANT, PICK, GATE = "#input", "#constant", "#pick", "#gate"

_serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operator applied to nodes. Arithmetic on nodes makes nodes; a bare number means float32."""

    kind: str
    inputs: tuple["Node", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outputs: int = 1
    serial: int = field(default_factory=lambda: next(_serials), init=False)  # inputs always have lower ones

    def __add__(self, other: "Node | float") -> "Node":
        return op("Add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return op("Sub", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return op("Mul", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return op("Div", self, other)

    @property
    def value(self) -> NDArray[Any]:
        """A constant's array."""
        array: NDArray[Any] = self.attributes["value"]
        return array

    @property
    def needs(self) -> tuple["Node", ...]:
        """Its inputs, and whatever its subgraphs take from outside."""
        bodies = [one for one in self.attributes.values() if isinstance(one, Body)]
        return self.inputs + tuple(node for body in bodies for node in body.captured)


class Body:
    """A subgraph: all that depends on `roots`. The rest is computed outside it, and so only once."""

    def __init__(self, roots: Sequence[Node], results: Sequence[Node]) -> None:
        self.inputs = [root for root in roots if root.kind == INPUT]
        self.results = results
        inside = set(roots)
        nodes = ordered(results)
        for node in nodes:
            if not inside.isdisjoint(node.needs):
                inside.add(node)
        used = [need for node in nodes if node in inside for need in node.needs]
        self.captured = [node for node in dict.fromkeys([*used, *results]) if node not in inside]


def constant(value: Any, dtype: DTypeLike | None = None) -> Node:
    return Node(CONSTANT, attributes={"value": np.array(value, dtype, order="C")})


def ints(values: Iterable[int]) -> Node:
    return constant(list(values), np.int64)


def placeholder(dtype: DTypeLike, shape: Sequence[int | str], name: str = "") -> Node:
    return Node(INPUT, attributes={"name": name, "dtype": np.dtype(dtype), "shape": tuple(shape)})


def op(kind: str, *inputs: Node | float, **attributes: Any) -> Node:
    nodes = tuple(one if isinstance(one, Node) else constant(one, np.float32) for one in inputs)
    return Node(kind, nodes, attributes)


def several(kind: str, outputs: int, *inputs: Node, **attributes: Any) -> list[Node]:
    """An operator with several outputs."""
    node = Node(kind, inputs, attributes, outputs)
    return [Node(PICK, (node,), {"index": index}) for index in range(outputs)]


def reshape(node: Node, shape: Iterable[int]) -> Node:
    return op("Reshape", node.inputs[0] if node.kind == "Reshape" else node, ints(shape))


def split(node: Node, sizes: Sequence[int], axis: int = 0) -> list[Node]:
    return [node] if len(sizes) == 1 else several("Split", len(sizes), node, ints(sizes), axis=axis)


def concat(nodes: Sequence[Node], axis: int = 0) -> Node:
    return nodes[0] if len(nodes) == 1 else op("Concat", *nodes, axis=axis)


def add_if(
    condition: Node, totals: Sequence[Node], given: Node, terms: Callable[[Node], Sequence[Node]]
) -> list[Node]:
    """Adds `terms(given)` to the totals if the condition holds, and otherwise does not compute them."""
    gate = Node(GATE, (given,))
    then = Body([gate], [total + term for total, term in zip(totals, terms(gate), strict=True)])
    return several("If", len(totals), condition, then_branch=then, else_branch=Body([], totals))


def scan(states: Mapping[Node, Node], rows: Mapping[Node, Node], results: Sequence[Node]) -> list[Node]:
    """Repeats a body. Both mappings go from its placeholders to first states and to arrays of rows.

    `results` are the next states, then anything to be stacked.
    """
    body = Body([*states, *rows], results)
    return several(
        "Scan", len(results), *states.values(), *rows.values(), body=body, num_scan_inputs=len(rows)
    )


def ordered(results: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
    """All that the results need beyond what is known, in the order it was made."""
    seen, found, waiting = set(known), [], list(results)
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            found.append(node)
            waiting += node.needs
    return sorted(found, key=lambda node: node.serial)


def substitute(results: Sequence[Node], replacements: Mapping[Node, Node], merge: bool = True) -> list[Node]:
    """A copy of an expression without subgraphs, with some nodes replaced and repeated work merged."""
    copies = dict(replacements)
    made: dict[object, Node] = {}
    for node in ordered(results, replacements):
        inputs = tuple(copies[one] for one in node.inputs)
        copy = node if node.kind == INPUT else Node(node.kind, inputs, node.attributes, node.outputs)
        copies[node] = made.setdefault(signature(copy, inputs), copy) if merge else copy
    return [copies[result] for result in results]


def signature(node: Node, inputs: object) -> object:
    """Equal for two nodes that compute the same, given something that identifies their inputs."""
    if node.kind == CONSTANT:
        return node.value.dtype.str, node.value.shape, node.value.tobytes()
    if node.kind in (INPUT, "Scan", "If", "RandomUniformLike"):
        return node
    return node.kind, inputs, repr(node.attributes), node.outputs
