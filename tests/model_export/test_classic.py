"""onnxruntime-training, in its own environment, trains from the classic set as the engine does."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from hwtests.bench.steps.peers import classic_steps
from hwtests.bench.steps.workloads import LEARNING_RATE, Workload
from model_export.classic.bridge import classic_python, write_classic_set
from model_export.exporter import export
from model_export.models.traffic import MODELS
from tests.model_export.exporter import zoo


@pytest.fixture
def classic():
    torch.manual_seed(0)
    try:
        classic_python()
    except InputError as absent:
        pytest.skip(str(absent))


RECIPES = {
    "traffic-mlp": MODELS["traffic-mlp"],
    "weight decay": lambda: replace(zoo.MODELS["cross-entropy"](), weight_decay=5.0),
    "sgd": lambda: replace(zoo.MODELS["dilated convolution"](), optimizer="sgd"),
    "gru": zoo.MODELS["gru"],
    "transformer": zoo.transformer,
}


@pytest.mark.parametrize("name", RECIPES)
def test_onnxruntime_training_reaches_the_same_losses(classic, name):
    workload = Workload(name, RECIPES[name](), batch_size=8)
    with classic_steps(workload) as burst:
        _, theirs = burst()
    artifact = export(workload.recipe, name)
    engine, examples = Engine(artifact), workload.examples()

    def losses(rate):
        state = engine.start(artifact.weights)
        batches = [{key: array[at : at + 8] for key, array in examples.items()} for at in range(0, 256, 8)]
        return [engine.train(state, batch, 8, rate) for batch in batches]

    np.testing.assert_allclose(theirs, losses(LEARNING_RATE), rtol=5e-4)
    assert not np.allclose(theirs, losses(0.0), rtol=5e-4)


def test_dropout_in_the_classic_set_changes_from_step_to_step(classic):
    module = nn.Sequential(nn.Linear(1, 100), nn.Dropout(0.5))
    recipe = zoo.regression(
        module, x=torch.ones(2, 1), loss=lambda output, y: ((output != 0) + output * y * 0).mean()
    )
    with classic_steps(Workload("dropout", recipe, batch_size=8)) as burst:
        _, shares_kept = burst()
    assert np.mean(shares_kept) == pytest.approx(0.5, abs=0.02)
    assert len(set(shares_kept)) > 10


def test_a_gradient_that_onnxruntime_training_gets_wrong_is_refused(classic, tmp_path):
    with pytest.raises(InputError, match=r"differs from PyTorch's.*detach"):
        write_classic_set(zoo.after_linear(lambda x: x * x.detach()), "model", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_environment_is_answered_with_the_commands_that_make_it(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYSIDE_CLASSIC_ENV", str(tmp_path))
    with pytest.raises(InputError, match=r"pip install -r .*requirements\.txt"):
        write_classic_set(zoo.MODELS["perceptron"](), "model", tmp_path)
