"""The same training steps on PyTorch and on onnxruntime-training."""

import copy
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hwtests.bench.steps.workloads import LEARNING_RATE, Workload
from model_export.classic.bridge import classic_python, write_classic_set


def torch_steps(workload: Workload, compiled: bool = False) -> Callable[[], list[Tensor]]:
    """A burst of steps with the fused optimizer, on batches that are cut beforehand. It gives the losses."""
    recipe, inputs = workload.recipe, len(workload.recipe.inputs)
    module = copy.deepcopy(recipe.module).train()
    kind = torch.optim.AdamW if recipe.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(module.parameters(), lr=LEARNING_RATE, weight_decay=recipe.weight_decay, fused=True)
    columns = [
        torch.split(torch.from_numpy(array), workload.batch_size) for array in workload.examples().values()
    ]
    batches = list(zip(*columns, strict=True))

    def forward(*batch: Tensor) -> Tensor:
        return recipe.loss(module(*batch[:inputs]), *batch[inputs:])

    loss_of: Callable[..., Any] = forward
    if compiled:
        torch.compiler.reset()
        torch._dynamo.config.allow_rnn = True  # or recurrent layers would stay eager
        loss_of = torch.compile(forward, dynamic=False)

    def burst() -> list[Tensor]:
        losses = []
        for batch in batches:
            optimizer.zero_grad()
            losses.append(loss_of(*batch))
            losses[-1].backward()
            optimizer.step()
        return losses

    return burst


@contextmanager
def classic_steps(workload: Workload) -> Iterator[Callable[[], tuple[float, list[float]]]]:
    """Starts onnxruntime-training in its own process. A call gives a burst's CPU seconds and losses."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_classic_set(workload.recipe, workload.name, folder)
        arrays: dict[str, Any] = {
            f"batch.{name}": array.reshape(-1, workload.batch_size, *array.shape[1:])
            for name, array in workload.examples().items()
        }
        np.savez(folder / "batches.npz", **arrays)
        script = Path(__file__).with_name("classic_trainer.py")
        command = [str(part) for part in (classic_python(), "-I", script, folder, LEARNING_RATE)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as trainer:

            def burst() -> tuple[float, list[float]]:
                assert trainer.stdin and trainer.stdout
                print(file=trainer.stdin, flush=True)
                seconds, losses = json.loads(trainer.stdout.readline())
                return seconds, losses

            yield burst
