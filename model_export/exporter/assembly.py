"""The export from end to end: trace, build the graphs, check them."""

import hashlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import torch
from torch import Tensor

from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import FORMAT, PLAIN_FORMAT, Demand, GraphName, Manifest
from fleet_core.errors import InputError
from model_export.exporter.batching import Program, trace_program, trace_sizes
from model_export.exporter.checking import check_artifact, clips_alike
from model_export.exporter.clipping import factored_graph, scanned_graph
from model_export.exporter.graphs import inference_graph, step_graph
from model_export.exporter.staging import export_stages
from model_export.exporter.subject import Subject
from model_export.exporter.tracing import trace
from model_export.recipe import Recipe
from model_export.stages import Staged

# The weights and two moments, each held by the caller, cut into blocks, twice in the scan, and joined.
_STATE_COPIES = 15


def export(recipe: Recipe, name: str, *, per_example: bool = False) -> Artifact:
    """The recipe's training step as an artifact. Raises InputError unless it agrees with autograd."""
    with exporting(recipe, name) as subject:
        gradient = trace_program(subject, partial(_loss_and_gradients, subject))
        predict = trace_program(subject, partial(_prediction, subject))
        if predict.draws.at(1):
            raise subject.refusal(
                "it draws random numbers in eval mode. Pass training=self.training to dropout"
            )
        graphs: dict[GraphName, bytes] = {
            "step": step_graph(subject, gradient),
            "infer": inference_graph(subject, predict),
        }
        if per_example:
            graphs["clipped"] = _clipped_graph(subject, gradient)
        staging, stage_graphs = export_stages(subject) if isinstance(recipe.module, Staged) else (None, {})
        graphs |= stage_graphs
        state_bytes = _STATE_COPIES * subject.weights.nbytes + sum(map(len, graphs.values()))
        manifest = Manifest(
            format=FORMAT if staging else PLAIN_FORMAT,
            staging=staging,
            name=name,
            task=recipe.task,
            settings=dict(recipe.settings),
            spans=subject.spans,
            inputs=subject.inputs,
            targets=subject.targets,
            output=subject.output,
            optimizer=recipe.optimizer,
            weight_decay=float(recipe.weight_decay),
            draws=gradient.draws,
            memory_bytes=Demand(state_bytes + gradient.tensor_bytes.fixed, gradient.tensor_bytes.per_example),
        )
        artifact = Artifact(manifest, graphs, subject.weights)
        with warnings.catch_warnings(action="ignore"):  # of the trial on a lone example, such as std() gives
            check_artifact(subject, artifact)
        return artifact


def fingerprint(recipe: Recipe, name: str) -> str:
    """A hash of all that a recipe computes, wherever its code and constants came from."""
    with exporting(recipe, name) as subject:
        described = (subject.spans, subject.inputs, subject.targets, recipe.task, dict(recipe.settings))
        digest = hashlib.sha256(repr((described, recipe.optimizer, recipe.weight_decay)).encode())
        digest.update(subject.weights.tobytes())
        if isinstance(recipe.module, Staged):
            digest.update(repr(recipe.module.plan).encode())
        for function in (_loss_and_gradients, _prediction):
            for size in trace_sizes(subject):
                digest.update(trace(subject, partial(function, subject), size).digest())
        return digest.hexdigest()


@contextmanager
def exporting(recipe: Recipe, name: str) -> Iterator[Subject]:
    """Turns autograd on, keeps the caller's random state, and reports a failure of the model as bad input."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on such small batches more threads only wait, and on a busy machine for long
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield Subject(recipe, name)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"cannot export {name}: it fails on examples drawn from its own batch "
            f"({type(error).__name__}: {error}). Check that it trains in PyTorch at any batch size"
        ) from error
    finally:
        torch.set_num_threads(threads)


def _clipped_graph(subject: Subject, gradient: Program) -> bytes:
    if not subject.shared:
        raise subject.refusal("all its weights are personal, so there is no gradient to clip")
    scanned = scanned_graph(subject, gradient)
    # vmap raises RuntimeError for what it cannot batch, dropout included.
    with suppress(InputError, RuntimeError):
        if (factored := factored_graph(subject)) and clips_alike(subject, factored, scanned):
            return factored
    return scanned


def _loss_and_gradients(
    subject: Subject, parameters: Mapping[str, Tensor], batch: Sequence[Tensor]
) -> list[Tensor]:
    loss = subject.loss(parameters, batch)
    return [loss, *torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)]


def _prediction(subject: Subject, parameters: Mapping[str, Tensor], batch: Sequence[Tensor]) -> list[Tensor]:
    return [subject.predict(parameters, batch)]
