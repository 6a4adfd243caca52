"""Exports each stage of a staged model once, however often the plan calls it: a forward and a backward graph."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from fleet_core.artifact.manifest import Span
from fleet_core.artifact.staging import (
    LOSS,
    MOST_STAGES,
    MOST_STEPS,
    UPDATE_GRAPH,
    Call,
    Stage,
    Staging,
    Step,
    stage_graph,
)
from model_export.exporter.batching import Program, trace_program
from model_export.exporter.blocks import Blocks
from model_export.exporter.expression import concat, placeholder, reshape, substitute
from model_export.exporter.graphs import axis_length, vector
from model_export.exporter.optimizers import adam, sgd
from model_export.exporter.subject import Subject, plain_kernels
from model_export.exporter.writing import Output, write_model
from model_export.stages import Staged

_EXAMPLES = 5


def export_stages(subject: Subject) -> tuple[Staging, dict[str, bytes]]:
    staged = subject.module
    assert isinstance(staged, Staged)
    if staged.inputs != tuple(subject.recipe.inputs):
        raise subject.refusal(f"its plan takes {staged.inputs}. Give the recipe those inputs, in that order")
    batch = subject.batch(_EXAMPLES)
    staged.eval()
    arrays = staged.arrays(batch[: len(staged.inputs)])
    arrays |= zip(subject.recipe.targets, batch[len(staged.inputs) :], strict=True)
    if LOSS in arrays:
        raise subject.refusal(f"it names an array {LOSS!r}, which is taken. Choose another name")
    last = Call(LOSS, (staged.prediction, *subject.recipe.targets), (LOSS,), staged.hub_predicts)

    # One method on arrays of other shapes is another stage.
    plan: list[Step] = []
    uses: dict[object, list[Call]] = {}
    for step in (*staged.plan, last):
        if isinstance(step, Call):
            key = step is last, step.stage, *((arrays[n].shape, arrays[n].dtype) for n in step.inputs)
            uses.setdefault(key, []).append(step)
            step = msgspec.structs.replace(step, stage=f"{step.stage}/{list(uses).index(key)}")
        plan.append(step)
    if len(uses) > MOST_STAGES or len(plan) > MOST_STEPS:
        raise subject.refusal(f"a plan may have {MOST_STAGES} distinct stages and {MOST_STEPS} steps")

    stages, graphs = [], {UPDATE_GRAPH: _update_graph(subject)}
    for number, calls in enumerate(uses.values()):
        function = partial(_loss, subject) if calls[0] is last else partial(staged.stage, calls[0].stage)
        part = _Part(subject, calls, arrays, function)
        stage, own = part.export(f"{calls[0].stage}/{number}")
        stages.append(stage)
        graphs |= {stage_graph(number, way): graph for way, graph in own.items()}
    return Staging(tuple(stages), tuple(plan), staged.prediction), graphs


class _Caller(nn.Module):
    """Makes a stage the forward pass of a module that holds the model's parameters."""

    def __init__(self, model: nn.Module, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self.function(*inputs)


class _Part:
    def __init__(
        self,
        subject: Subject,
        calls: Sequence[Call],
        arrays: Mapping[str, Tensor],
        function: Callable[..., Sequence[Tensor]],
    ) -> None:
        self._caller = _Caller(subject.module, function)
        inputs = [arrays[name].detach() for name in calls[0].inputs]
        parameters = {name: one.requires_grad_() for name, one in subject.parameters(subject.weights).items()}
        outputs = self._outputs(parameters, inputs)
        if any(one.dtype != torch.float32 or one.shape[:1] != (_EXAMPLES,) for one in outputs):
            raise subject.refusal(f"the stage {calls[0].stage!r} must return float32 arrays, examples first")
        total = torch.stack([one.sum() for one in outputs]).sum()
        if total.requires_grad:
            total.backward()
        self._spans = tuple(at for at, one in enumerate(parameters.values()) if one.grad is not None)
        self._differentiated = tuple(
            at for at in range(len(inputs)) if any(arrays[call.inputs[at]].requires_grad for call in calls)
        )
        self._count = len(inputs)
        self._shapes = tuple(tuple(one.shape[1:]) for one in outputs)
        examples = {f"input{at}": one for at, one in enumerate(inputs)}
        examples |= {f"slope{at}": torch.ones_like(one) for at, one in enumerate(outputs)}
        self._subject = subject.part([subject.spans[at] for at in self._spans], examples)

    def export(self, name: str) -> tuple[Stage, dict[str, bytes]]:
        subject = self._subject
        forward = trace_program(subject, self._outputs_of)
        ports = subject.ports[: self._count]
        stage = Stage(name, self._spans, ports, self._shapes, self._differentiated, forward.draws)
        shapes: list[Sequence[int | str]] = [["batch", *shape] for shape in self._shapes]
        graphs = {"forward": self._write(forward, self._count, shapes)}
        if forward.draws.at(1):
            infer = trace_program(subject, partial(self._outputs_of, training=False))
            graphs["infer"] = self._write(infer, self._count, shapes)
        if stage.learns:
            shapes = [["batch", *ports[at].shape] for at in self._differentiated]
            graphs["backward"] = self._write(trace_program(subject, self._slopes), len(subject.ports), shapes)
        return stage, graphs

    def _outputs(
        self, parameters: Mapping[str, Tensor], inputs: Sequence[Tensor], training: bool = True
    ) -> Sequence[Tensor]:
        self._caller.train(training)
        named = {f"model.{name}": one for name, one in parameters.items()}
        with plain_kernels():
            outputs: Sequence[Tensor] = torch.func.functional_call(self._caller, named, tuple(inputs))
        return outputs

    def _outputs_of(
        self, parameters: Mapping[str, Tensor], batch: Sequence[Tensor], training: bool = True
    ) -> Sequence[Tensor]:
        return self._outputs(parameters, batch[: self._count], training)

    def _slopes(self, parameters: Mapping[str, Tensor], batch: Sequence[Tensor]) -> Sequence[Tensor]:
        wanted = [*(batch[at].requires_grad_() for at in self._differentiated), *parameters.values()]
        pairs = zip(self._outputs_of(parameters, batch), batch[self._count :], strict=True)
        moving = [(output, slope) for output, slope in pairs if output.requires_grad]
        if not moving:
            return [torch.zeros_like(one) for one in wanted]
        outputs, slopes = zip(*moving, strict=True)
        return torch.autograd.grad(outputs, wanted, slopes, materialize_grads=True)

    def _write(self, program: Program, ports: int, shapes: Sequence[Sequence[int | str]]) -> bytes:
        """Results past those with `shapes` are gradients on the weights, which leave as one vector."""
        spans: Sequence[Span] = self._subject.spans
        size = self._subject.weights.size
        weights, draws = vector("weights", size), placeholder(np.uint16, ["draws"], "draws")
        batch = [placeholder(p.dtype, ["batch", *p.shape], p.feed) for p in self._subject.ports[:ports]]
        parameters = Blocks(spans).cut(weights) if spans else []
        results = program.apply(parameters, batch, axis_length(batch[0], 0), draws)
        names = (f"result{at}" for at in itertools.count())
        outputs = [Output(*one) for one in zip(names, results, shapes, strict=False)]
        if slopes := results[len(shapes) :]:
            outputs.append(Output("gradient", concat([reshape(one, [-1]) for one in slopes]), [size]))
        return write_model([*[weights] * bool(spans), *batch, *[draws] * bool(program.draws.at(1))], outputs)


def _loss(subject: Subject, prediction: Tensor, *targets: Tensor) -> Sequence[Tensor]:
    """Repeated for each example, as a stage's results count examples."""
    return [subject.recipe.loss(prediction, *targets).reshape(1).float().expand(len(prediction))]


def _update_graph(subject: Subject) -> bytes:
    """One step of the optimizer, from a gradient that the stages have found."""
    recipe, size = subject.recipe, subject.weights.size
    rate, number = placeholder(np.float32, [], "learning_rate"), placeholder(np.float64, [], "step_number")
    optimizer = (adam if recipe.optimizer == "adam" else sgd)(rate, number, recipe.weight_decay)
    names = ("weights", *optimizer.moments)
    given = [vector(name, size) for name in ("gradient", *names)]
    results = substitute(optimizer.update(*given), optimizer.schedule)
    outputs = [Output(f"new_{name}", node, [size]) for name, node in zip(names, results, strict=True)]
    return write_model([*given, rate, number], outputs)
