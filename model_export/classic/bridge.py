"""Hands a recipe's loss to onnxruntime-training in its own environment, and checks what comes back."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fleet_core.errors import InputError
from model_export.exporter.assembly import exporting
from model_export.exporter.batching import trace_program
from model_export.exporter.checking import check_gradient
from model_export.exporter.expression import constant, op, placeholder, reshape
from model_export.exporter.graphs import axis_length
from model_export.exporter.subject import Subject
from model_export.exporter.tracing import DRAW_LEVELS
from model_export.exporter.writing import Output, write_model
from model_export.recipe import Recipe

_HERE = Path(__file__).resolve().parent


def classic_python() -> Path:
    """The interpreter of the classic environment. Raises InputError, with the commands that make it."""
    named = os.environ.get("WAYSIDE_CLASSIC_ENV")
    places = (
        [Path(named)] if named else [folder / ".venv-classic" for folder in (Path.cwd(), _HERE.parents[1])]
    )
    for place in places:
        if (place / "bin" / "python").exists():
            return (place / "bin" / "python").absolute()
    raise InputError(
        f"the classic set needs an environment of its own. Run: python3.11 -m venv {places[0]} && "
        f"{places[0]}/bin/pip install -r {_HERE / 'requirements.txt'}"
    )


def write_classic_set(recipe: Recipe, name: str, out: Path) -> None:
    """Writes the training, eval and optimizer models and the checkpoint, if their gradients are right."""
    python = classic_python()
    with exporting(recipe, name) as subject, tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if recipe.optimizer == "sgd" and recipe.weight_decay:
            raise subject.refusal("onnxruntime-training's SGD has no weight decay. Use Adam, or no decay")
        batch = subject.batch(6)
        _write_request(subject, batch, folder)
        run = subprocess.run(
            [python, "-I", _HERE / "generate.py", folder], capture_output=True, text=True, cwd=folder
        )
        if run.returncode:
            reason = (run.stderr.strip().splitlines() or [f"exit status {run.returncode}"])[-1]
            raise subject.refusal(f"onnxruntime-training cannot take it. Leave out --classic: {reason}")
        with np.load(folder / "gradients.npz") as found:
            _check(subject, batch, np.concatenate([gradient.ravel() for gradient in found.values()]))
        try:
            shutil.copytree(folder / "set", out, dirs_exist_ok=True)
        except OSError as error:
            raise InputError(f"{out}: cannot write there ({error}). Choose another folder") from None


def _write_request(subject: Subject, batch: Sequence[Tensor], folder: Path) -> None:
    (folder / "train.onnx").write_bytes(_loss_graph(subject, training=True))
    (folder / "eval.onnx").write_bytes(_loss_graph(subject, training=False))
    plan = {
        "parameters": [span.name for span in subject.spans],
        "optimizer": subject.recipe.optimizer,
        "weight_decay": float(subject.recipe.weight_decay),
    }
    (folder / "plan.json").write_text(json.dumps(plan))
    arrays: dict[str, Any] = {port.feed: one.numpy() for port, one in zip(subject.ports, batch, strict=True)}
    np.savez(folder / "batch.npz", **arrays)


def _loss_graph(subject: Subject, training: bool) -> bytes:
    """The forward pass, with named parameters. For eval it also gives the prediction."""

    def forward(parameters: Mapping[str, Tensor], batch: Sequence[Tensor]) -> list[Tensor]:
        loss = subject.loss(parameters, batch, training)
        return [loss] if training else [loss, subject.predict(parameters, batch)]

    program = trace_program(subject, forward)
    named = {constant(one.numpy()): name for name, one in subject.parameters(subject.weights).items()}
    batch = [placeholder(port.dtype, ["batch", *port.shape], port.feed) for port in subject.ports]
    size = axis_length(batch[0], 0)
    count = size * constant(program.draws.per_example) + constant(program.draws.fixed)
    uniform = op("RandomUniformLike", op("Expand", 0.0, reshape(count, [1])), high=float(DRAW_LEVELS))
    loss, *predictions = program.apply(list(named), batch, size, op("Floor", uniform))
    others = [Output("prediction", one, ["batch", *subject.output.shape]) for one in predictions]
    return write_model(batch, [Output("loss", loss, []), *others], named)


def _check(subject: Subject, batch: Sequence[Tensor], found: Any) -> None:
    parameters = {name: one.requires_grad_() for name, one in subject.parameters(subject.weights).items()}
    loss = subject.loss(parameters, batch, training=False)
    expected = torch.autograd.grad(loss, list(parameters.values()), materialize_grads=True)
    advice = "The classic set ignores detach() and custom backward passes: leave out --classic"
    check_gradient(subject, found, np.concatenate([one.numpy().ravel() for one in expected]), advice)
