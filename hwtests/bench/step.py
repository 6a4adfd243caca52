"""`bench step`: CPU time of one training step, beside PyTorch, torch.compile and onnxruntime-training."""

import sys
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch._dynamo.exc import TorchDynamoException

from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from hwtests.bench.row import Row, cost_row
from hwtests.bench.steps.peers import classic_steps, torch_steps
from hwtests.bench.steps.workloads import LEARNING_RATE, STEPS, Workload, workloads
from hwtests.bench.timing import race
from model_export.exporter import export

_OURS, _EAGER, _COMPILED = "ours", "PyTorch eager, fused Adam", "torch.compile, fused Adam"
_CLASSIC = "onnxruntime-training 1.19.2"
_CLASSIC_TURNS = 15


def run() -> Iterable[Row]:
    torch.set_num_threads(1)
    for workload in workloads():
        yield from _measure(workload)


def engine_steps(workload: Workload) -> Callable[[], float]:
    """A burst of steps through the engine, as an agent takes them. It gives the mean loss."""
    artifact = export(workload.recipe, workload.name)
    engine = Engine(artifact)
    state = engine.start(artifact.weights)
    return partial(engine.train, state, workload.examples(), workload.batch_size, LEARNING_RATE)


def _measure(workload: Workload) -> Iterable[Row]:
    rivals: dict[str, Callable[[], object]] = {_OURS: engine_steps(workload), _EAGER: torch_steps(workload)}
    try:
        compiled = torch_steps(workload, compiled=True)
        compiled()
        rivals[_COMPILED] = compiled
    except TorchDynamoException as error:  # it needs a C++ compiler
        print(f"No {_COMPILED} row for {workload.name}: {str(error).splitlines()[0]}", file=sys.stderr)
    seconds = race(rivals)
    try:
        with classic_steps(workload) as burst:
            seconds[_CLASSIC] = min(burst()[0] for _ in range(_CLASSIC_TURNS))
    except InputError as error:
        print(f"No {_CLASSIC} row for {workload.name}: {error}", file=sys.stderr)
    ours = seconds.pop(_OURS)
    for peer, spent in seconds.items():
        name = f"{workload.name}, batch {workload.batch_size}"
        yield cost_row(name, "ms a step", 1e3 * ours / STEPS, 1e3 * spent / STEPS, peer)
