import pytest
import torch

from hwtests.bench.step import engine_steps
from hwtests.bench.steps.peers import torch_steps
from hwtests.bench.steps.workloads import workloads


def test_the_engine_and_its_peer_are_timed_on_the_same_work():
    torch.set_num_threads(1)
    for workload in workloads():
        ours, theirs = engine_steps(workload)(), torch.stack(torch_steps(workload)()).mean().item()
        assert ours == pytest.approx(theirs, rel=2e-3), workload.name
