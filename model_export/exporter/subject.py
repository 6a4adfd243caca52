"""A recipe made ready for export: its weights laid out flat, and its loss as a function of them."""

import copy
import difflib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import ElementType, Port, Span
from fleet_core.errors import InputError
from model_export.recipe import Recipe


class Subject:
    """Works on a copy of the module. Frozen and unused parameters get no span: they become constants."""

    def __init__(self, recipe: Recipe, name: str) -> None:
        self.recipe, self.name = recipe, name
        self.inputs, self.targets = self._ports(recipe.inputs), self._ports(recipe.targets)
        self.ports = self.inputs + self.targets
        self._examples = [tensor.detach() for tensor in (*recipe.inputs.values(), *recipe.targets.values())]
        self._check_recipe()
        self.example_count = len(self._examples[0])
        self.module = copy.deepcopy(recipe.module)
        for layer in self.module.modules():
            if isinstance(layer, torch.nn.Embedding):
                layer.sparse = False  # the same gradient, in the only layout that ONNX has
        trained = self._trained()
        output = self.predict({}, self.batch(3)).detach()
        if output.shape[:1] != (3,):
            raise self.refusal(
                f"its output for 3 examples has shape {tuple(output.shape)}. Put examples first"
            )
        self.output = Port("prediction", "float32", tuple(output.shape[1:]))
        self.spans = self._lay_out(trained)
        self.shared_spans = [span for span in self.spans if span.shared]
        self.shared = sum(span.size for span in self.shared_spans)
        self.weights: Floats = np.concatenate([trained[s.name].detach().numpy().ravel() for s in self.spans])
        if not np.isfinite(self.weights).all():
            raise self.refusal("some initial weights are not finite. Initialize every parameter")

    def part(self, spans: Sequence[Span], examples: Mapping[str, Tensor]) -> "Subject":
        """What it takes to trace a function of only these weights, on other arrays."""
        part, offsets = copy.copy(self), itertools.accumulate((span.size for span in spans), initial=0)
        part.spans = tuple(Span(span.name, at, span.shape) for span, at in zip(spans, offsets, strict=False))
        part.weights = np.concatenate([self.weights[:0], *(self.weights[span.place] for span in spans)])
        part.ports, part._examples = self._ports(examples), [one.detach() for one in examples.values()]
        return part

    def refusal(self, problem: str) -> InputError:
        return InputError(f"cannot export {self.name}: {problem}")

    def batch(self, size: int, start: int = 0) -> list[Tensor]:
        """One tensor a port, of `size` examples taken in turn from the recipe's."""
        return [tensor[torch.arange(start, start + size) % len(tensor)] for tensor in self._examples]

    def parameters(self, weights: Floats) -> dict[str, Tensor]:
        return {span.name: torch.tensor(weights[span.place]).view(span.shape) for span in self.spans}

    def loss(
        self, parameters: Mapping[str, Tensor], batch: Sequence[Tensor], training: bool = True
    ) -> Tensor:
        loss = self.recipe.loss(self._forward(parameters, batch, training), *batch[len(self.inputs) :])
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise self.refusal("its loss must be a tensor of one number. Take the mean over the examples")
        return loss.reshape(()).float()

    def predict(self, parameters: Mapping[str, Tensor], batch: Sequence[Tensor]) -> Tensor:
        """The module's output with dropout off; of several outputs, the first."""
        output = self._forward(parameters, batch, training=False)
        first = output[0] if isinstance(output, tuple | list) else output
        if not isinstance(first, Tensor):
            raise self.refusal("the module must return a tensor, or a tuple that starts with the prediction")
        return first.float()

    def _forward(self, parameters: Mapping[str, Tensor], batch: Sequence[Tensor], training: bool) -> Any:
        self.module.train(training)
        with plain_kernels():
            return torch.func.functional_call(self.module, dict(parameters), tuple(batch[: len(self.inputs)]))

    def _ports(self, tensors: Mapping[str, Tensor]) -> tuple[Port, ...]:
        ports = []
        for name, tensor in tensors.items():
            if not isinstance(tensor, Tensor) or not tensor.ndim or not len(tensor):
                raise self.refusal(f"{name!r} must be a tensor whose first axis counts one example or more")
            dtype: Any = str(tensor.dtype).removeprefix("torch.")
            if dtype not in get_args(ElementType):
                raise self.refusal(f"{name!r} is {dtype}. Use one of {', '.join(get_args(ElementType))}")
            ports.append(Port(name, dtype, tuple(tensor.shape[1:])))
        return tuple(ports)

    def _check_recipe(self) -> None:
        recipe = self.recipe
        if not recipe.inputs or recipe.inputs.keys() & recipe.targets.keys():
            raise self.refusal("give at least one input, and name the targets differently from the inputs")
        if len({len(tensor) for tensor in self._examples}) > 1:
            raise self.refusal("its inputs and targets hold different numbers of examples. Make them agree")
        if recipe.optimizer not in ("adam", "sgd") or not 0 <= recipe.weight_decay < math.inf:
            raise self.refusal("choose the optimizer 'adam' or 'sgd', and a weight decay of zero or more")
        for key, value in recipe.settings.items():
            if not (type(value) in (int, str) or (type(value) is float and math.isfinite(value))):
                raise self.refusal(f"its setting {key!r} is {value!r}. Give a plain int, str or finite float")

    def _trained(self) -> dict[str, Tensor]:
        """The parameters that the loss depends on. A tied one appears once."""
        free = {
            name: one for name, one in self.module.named_parameters() if one.requires_grad and one.numel()
        }
        if odd := [name for name, one in free.items() if one.dtype != torch.float32]:
            raise self.refusal(f"parameter {odd[0]!r} is not float32. Call .float() on the module")
        before = {name: one.detach().clone() for name, one in self._state()}
        loss = self.loss({}, self.batch(3))
        for name, now in self._state():
            if name in before and not torch.equal(before[name].nan_to_num(), now.nan_to_num()):
                raise self.refusal(
                    f"{name!r} changes in the forward pass, and an artifact has no state but its weights. "
                    "In place of BatchNorm use LayerNorm or GroupNorm, or set track_running_stats=False"
                )
        if not free or not loss.requires_grad:
            raise self.refusal("its loss depends on no trainable parameter. Check requires_grad and detach()")
        gradients = torch.autograd.grad(loss, list(free.values()), allow_unused=True)
        return {name: free[name] for name, found in zip(free, gradients, strict=True) if found is not None}

    def _state(self) -> list[tuple[str, Tensor]]:
        return [*self.module.named_buffers(), *self.module.named_parameters()]

    def _lay_out(self, trained: Mapping[str, Tensor]) -> tuple[Span, ...]:
        aliases = dict(self.module.named_parameters(remove_duplicate=False))
        personal: set[Tensor] = set()
        for prefix in self.recipe.personal:
            found = {one for name, one in aliases.items() if f"{name}.".startswith(f"{prefix}.")}
            if not found:
                nearest = difflib.get_close_matches(prefix, aliases, n=1, cutoff=0)[0]
                raise self.refusal(f"personal names {prefix!r}, which it lacks. Did you mean {nearest!r}?")
            personal |= found
        spans, offset = [], 0
        for name, one in sorted(trained.items(), key=lambda item: item[1] in personal):
            spans.append(Span(name, offset, tuple(one.shape), shared=one not in personal))
            offset += one.numel()
        return tuple(spans)


@contextmanager
def plain_kernels() -> Iterator[None]:
    """Has PyTorch spell out attention and recurrence, where it would call one fused kernel."""
    mkldnn, fast_attention = torch._C._get_mkldnn_enabled(), torch.backends.mha.get_fastpath_enabled()
    torch._C._set_mkldnn_enabled(False)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch._C._set_mkldnn_enabled(mkldnn)
        torch.backends.mha.set_fastpath_enabled(fast_attention)
