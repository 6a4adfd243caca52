"""Runs a model once, at one batch size, and records each operator as ONNX.

The recorder sits below autograd, so it sees the backward pass too, and below functionalization, so it
never sees a tensor change in place.
"""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fleet_core.errors import InputError
from model_export.exporter.decompositions import decomposition
from model_export.exporter.expression import (
    INPUT,
    Node,
    constant,
    op,
    ordered,
    placeholder,
    reshape,
    signature,
    split,
    substitute,
)
from model_export.exporter.lowering import RULES, Traced
from model_export.exporter.lowering.rules import cast, numpy_type
from model_export.exporter.subject import Subject

# Otherwise each write in place is first rehearsed on shapes alone, by code that takes seconds to import.
os.environ.setdefault("TORCH_DISABLE_FUNCTIONALIZATION_META_REFERENCE", "1")

DRAW_LEVELS = 1 << 16
UNSUPPORTED = "#unsupported"

Function = Callable[[Mapping[str, Tensor], Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Trace:
    parameters: list[Node]  # a placeholder for each span
    batch: list[Node]  # a placeholder for each port
    draws: Node  # a placeholder for the random 16-bit numbers, flat
    draw_count: int
    results: list[Node]
    tensor_bytes: int  # of all that the operators made

    def digest(self) -> bytes:
        """The same for two traces only if they compute the same."""
        given = [*self.parameters, *self.batch, self.draws]
        places = {node: place for place, node in enumerate([*given, *ordered(self.results, given)])}
        digest = hashlib.sha256(repr([places[result] for result in self.results]).encode())
        for node in list(places)[len(given) :]:
            digest.update(repr(signature(node, [places[one] for one in node.inputs])).encode())
        return digest.digest()


class LightMode(TorchDispatchMode):
    """Sees each operator as PyTorch runs it."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing here is compiled, and shielding a mode from the compiler takes seconds to import it."""
        return False


def keep_threshold(probability: float) -> int:
    """A Bernoulli draw comes up 1 when its 16-bit number is below this."""
    return round(probability * DRAW_LEVELS)


def trace(subject: Subject, function: Function, batch_size: int) -> Trace:
    parameters, batch = subject.parameters(subject.weights), subject.batch(batch_size)
    recorder = _Recorder(subject)
    given = [recorder.watch(tensor) for tensor in (*parameters.values(), *batch)]
    with _functional(), recorder, _PythonCalls(subject):
        wrapped = {
            name: torch._to_functional_tensor(one).requires_grad_() for name, one in parameters.items()
        }
        outputs = function(wrapped, [torch._to_functional_tensor(tensor) for tensor in batch])
        results = [recorder.traced(_unwrapped(output)).node for output in outputs]
    for node in ordered(results):
        if node.kind == UNSUPPORTED:
            raise _unsupported(subject, node.attributes["name"])
    draws, sizes = placeholder(np.uint16, ["draws"]), list(recorder.sites.values())
    sites = dict(zip(recorder.sites, split(draws, sizes), strict=True)) if sizes else {}
    results = substitute(results, sites, merge=False)
    count = len(parameters)
    return Trace(given[:count], given[count:], draws, sum(sizes), results, recorder.tensor_bytes)


class _Recorder(LightMode):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.sites: dict[Node, int] = {}  # a placeholder for each random tensor, and its size
        self.tensor_bytes = 0
        self._subject = subject
        self._spelling: list[object] = []  # the operators being decomposed, outermost first
        self._nodes: dict[Tensor, Node] = {}  # tensors hash by identity

    def watch(self, tensor: Tensor) -> Node:
        self._nodes[tensor] = placeholder(numpy_type(tensor.dtype), tensor.shape)
        return self._nodes[tensor]

    def traced(self, tensor: Tensor) -> Traced:
        if tensor not in self._nodes:
            with torch._C._DisableTorchDispatch(), torch._C._ExcludeDispatchKeyGuard(_FUNCTIONALIZE):
                self._nodes[tensor] = constant(tensor.detach().numpy())
        return Traced(self._nodes[tensor], tuple(tensor.shape), tensor.dtype)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__name__ if func.namespace == "aten" else str(func)
        rule = RULES.get(name) or RULES.get(name.rpartition(".")[0]) or self._random_rule(name)
        if not rule and name != "_local_scalar_dense.default":
            self._spelling.append(func)
            with self:
                out = (decomposition(func) or func.decompose)(*args, **kwargs)
            self._spelling.pop()
            if out is not NotImplemented:
                return out
        out = func(*args, **kwargs)
        arguments, options = tree_map_only(Tensor, self.traced, (args, kwargs))
        tensors = [one for one in tree_leaves(out) if isinstance(one, Tensor)]
        if not tensors:
            self._refuse_branching(
                name, [one.node for one in tree_leaves(arguments) if isinstance(one, Traced)]
            )
            return out
        if func._schema.is_mutable:
            raise _unsupported(self._subject, f"{func}, on a tensor that outlives the forward pass,")
        try:
            if not rule:
                raise NotImplementedError
            made = rule(out, *arguments, **options)
        except NotImplementedError as case:
            # It is an error only if a result turns out to depend on it.
            made = [op(UNSUPPORTED, name=f"{[*self._spelling, func][0]} {case}".strip())] * len(tensors)
        self._nodes.update(zip(tensors, [made] if isinstance(made, Node) else made, strict=True))
        self.tensor_bytes += 0 if func.is_view else sum(tensor.nbytes for tensor in tensors)
        return out

    def _refuse_branching(self, name: str, arguments: Sequence[Node]) -> None:
        if arguments and any(node.kind in (INPUT, UNSUPPORTED) for node in ordered(arguments)):
            raise _read_in_python(self._subject, f"aten.{name}")

    def _random_rule(self, name: str) -> Callable[..., Node] | None:
        return {"bernoulli.p": self._bernoulli, "rand.default": self._uniform}.get(name.replace("_like", ""))

    def _numbers(self, out: Tensor) -> Node:
        site = placeholder(np.uint16, [])
        self.sites[site] = math.prod(out.shape)
        return reshape(cast(site, torch.float32), out.shape)

    def _bernoulli(self, out: Tensor, like: Traced, probability: float = 0.5, **options: Any) -> Node:
        # On whole numbers this ramp is a comparison, and unlike Less it is vectorized.
        kept = op("HardSigmoid", self._numbers(out), alpha=-1.0, beta=float(keep_threshold(probability)))
        return kept if out.dtype == torch.float32 else cast(kept, out.dtype)

    def _uniform(self, out: Tensor, *arguments: Any, **options: Any) -> Node:
        return cast((self._numbers(out) + 0.5) * (1 / DRAW_LEVELS), out.dtype)


class _PythonCalls(TorchFunctionMode):
    """Catches the calls that would look at a tensor's memory without passing the recorder."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__) and torch._is_functional_tensor(args[0]):
            raise _read_in_python(self._subject, f".{func.__name__}()")
        return (self._one_hot if func is torch.nn.functional.one_hot else func)(*args, **(kwargs or {}))

    def _one_hot(self, input: Tensor, num_classes: int = -1) -> Tensor:
        if num_classes < 0:
            raise self._subject.refusal("the width of one_hot would depend on the data. Give num_classes")
        return (input.unsqueeze(-1) == torch.arange(num_classes)).long()


def _read_in_python(subject: Subject, how: str) -> InputError:
    return subject.refusal(
        f"it reads a tensor's value in Python ({how}), as `if`, .item() and .numpy() do. "
        "A graph cannot follow that: keep to tensors, and choose with torch.where"
    )


_FUNCTIONALIZE = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)


def _unsupported(subject: Subject, operator: str) -> InputError:
    return subject.refusal(
        f"the operator {operator} is not supported. Write that part with the operators in docs/artifacts.md"
    )


def _unwrapped(tensor: Tensor) -> Tensor:
    if not torch._is_functional_tensor(tensor):
        return tensor
    torch._functionalize_sync(tensor)
    return torch._from_functional_tensor(tensor)


@contextmanager
def _functional() -> Iterator[None]:
    torch._enable_functionalization(reapply_views=True)
    try:
        # Otherwise the gradient of a write into a view is spelled in strides, which ONNX does not have.
        with torch.autograd.grad_mode._force_original_view_tracking(True):
            yield
    finally:
        torch._disable_functionalization()
