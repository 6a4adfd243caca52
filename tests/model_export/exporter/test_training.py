"""Artifacts train as PyTorch does. The oracle is always torch.optim on the untouched module."""

import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from edge_agent.training.engine import Engine
from fleet_core.artifact.screening import screen_graph
from model_export.exporter import export
from tests.model_export.exporter import zoo


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def arrays(recipe):
    return {name: tensor.numpy() for name, tensor in {**recipe.inputs, **recipe.targets}.items()}


def flat(module, manifest):
    return np.concatenate(
        [module.get_parameter(span.name).detach().numpy().ravel() for span in manifest.spans]
    )


def train_in_torch(recipe, batch_size, rate, penalty=lambda module: 0):
    module, losses = copy.deepcopy(recipe.module).train(), []
    kind = torch.optim.AdamW if recipe.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(module.parameters(), lr=rate, weight_decay=recipe.weight_decay)
    for x, y in zip(recipe.inputs["x"].split(batch_size), recipe.targets["y"].split(batch_size), strict=True):
        optimizer.zero_grad()
        loss = recipe.loss(module(x), y)
        (loss + penalty(module)).backward()
        optimizer.step()
        losses.append(loss.item())
    return module.eval(), np.mean(losses)


def assert_trains_as_torch(recipe, batch_size=10, rate=0.02):
    artifact = export(recipe, "model")
    engine = Engine(artifact)
    state = engine.start(artifact.weights)
    loss = engine.train(state, arrays(recipe), batch_size, rate)
    module, expected_loss = train_in_torch(recipe, batch_size, rate)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    np.testing.assert_allclose(state.weights, flat(module, artifact.manifest), atol=2e-5, rtol=1e-4)
    expected = module(recipe.inputs["x"]).detach().numpy()
    np.testing.assert_allclose(engine.predict(state.weights, arrays(recipe)), expected, atol=1e-4, rtol=1e-3)
    return artifact


@pytest.mark.parametrize("name", zoo.MODELS)
def test_each_layer_and_loss_trains_as_in_torch(name):
    # SGD, because Adam would hide a gradient of the wrong scale.
    artifact = assert_trains_as_torch(replace(zoo.MODELS[name](), optimizer="sgd"))
    for graph in artifact.graphs.values():
        screen_graph(graph)
        onnx.checker.check_model(graph)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize(("batch_size", "decay"), [(1, 0.0), (8, 0.5), (40, 0.0)])
def test_optimizers_follow_torch_at_any_batch_size(optimizer, batch_size, decay):
    recipe = replace(zoo.MODELS["perceptron"](), optimizer=optimizer, weight_decay=decay)
    assert_trains_as_torch(recipe, batch_size, rate=0.002)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("personal", [(), ("0.weight",), ("2",)])
def test_the_proximal_term_pulls_only_shared_weights(optimizer, personal):
    recipe = replace(zoo.MODELS["perceptron"](), optimizer=optimizer, personal=personal)
    artifact = export(recipe, "model")
    manifest, engine = artifact.manifest, Engine(artifact)
    anchor = torch.randn(manifest.shared)

    def penalty(module):
        shared = torch.cat([module.get_parameter(s.name).flatten() for s in manifest.spans if s.shared])
        return 0.3 / 2 * (shared - anchor).square().sum()

    state = engine.start(artifact.weights)
    engine.train(state, arrays(recipe), 8, 0.01, anchor.numpy(), proximal=0.3)
    module, _ = train_in_torch(recipe, 8, 0.01, penalty)
    np.testing.assert_allclose(state.weights, flat(module, manifest), atol=2e-5)


def test_tied_parameters_have_one_span_and_frozen_or_unused_ones_have_none():
    first, second, frozen, unused = (nn.Linear(4, 4) for _ in range(4))
    second.weight = first.weight
    frozen.requires_grad_(False)
    module = zoo.Wired(lambda x, a, b, c, _: c(b(a(x).tanh())), first, second, frozen, unused)
    recipe = zoo.regression(module, 4, weight_decay=0.1, personal=("layers.1.weight",))
    spans = assert_trains_as_torch(recipe).manifest.spans
    assert [(span.name, span.shared) for span in spans] == [
        ("layers.0.bias", True),
        ("layers.1.bias", True),
        ("layers.0.weight", False),
    ]


def test_division_rounds_as_in_torch_so_that_indices_made_from_it_agree():
    module = zoo.Wired(lambda x, table: table((x / 41).long()), nn.Embedding(40, 2))
    assert_trains_as_torch(zoo.regression(module, x=torch.arange(40.0) * 41))


def test_a_buffer_is_a_constant():
    layer = nn.Linear(3, 3)
    layer.register_buffer("adjacency", torch.rand(3, 3), persistent=False)
    assert_trains_as_torch(zoo.regression(zoo.Wired(lambda x, a: a.adjacency @ a(x), layer), 3, 3))


@pytest.mark.parametrize(
    "name", ["perceptron", "gru", "grouped convolution", "cross-entropy", "l1", "masked mean"]
)
def test_clipped_gradient_is_the_sum_of_clipped_autograd_gradients(name):
    recipe = zoo.MODELS[name]()
    names = [name for name, _ in recipe.module.named_parameters()]
    recipe = replace(recipe, personal=(names[-1],))
    gradients = []
    for x, y in zip(recipe.inputs["x"].split(1), recipe.targets["y"].split(1), strict=True):
        parts = torch.autograd.grad(recipe.loss(recipe.module(x), y), list(recipe.module.parameters())[:-1])
        gradients.append(torch.cat([part.flatten() for part in parts]))
    clip = torch.stack(gradients).norm(dim=1).median().item()
    expected = sum(gradient * min(1, clip / gradient.norm()) for gradient in gradients[2:])

    examples = copy.deepcopy(arrays(recipe))
    examples["x"][0], examples["x"][1] = np.nan, np.inf
    artifact = export(recipe, name, per_example=True)
    found = Engine(artifact).clipped_gradient(artifact.weights, examples, clip)
    np.testing.assert_allclose(found, expected.numpy(), atol=1e-4)


@pytest.mark.parametrize(("name", "at_once"), [("perceptron", True), ("masked mean", True), ("l1", False)])
def test_linear_layers_that_see_one_row_an_example_are_clipped_without_a_scan(name, at_once):
    graph = onnx.load_from_string(export(zoo.MODELS[name](), name, per_example=True).graphs["clipped"]).graph
    assert all(node.op_type != "Scan" for node in graph.node) == at_once


def test_dropout_keeps_the_stated_share_with_a_new_mask_each_step_and_session():
    layer = nn.Linear(1, 4000, bias=False)
    module = nn.Sequential(layer, nn.Dropout(0.25))
    recipe = zoo.regression(module, x=torch.ones(4, 1), loss=lambda a, _: a.sum(), optimizer="sgd")
    artifact = export(recipe, "model")

    def times_kept(steps, seed):
        engine = Engine(artifact)
        state = engine.start(np.zeros_like(artifact.weights))
        examples = {name: array[:steps] for name, array in arrays(recipe).items()}
        engine.train(state, examples, 1, 1.0, seed=seed)
        return np.rint(-state.weights * 0.75).astype(int)

    binomial = np.array([1, 6, 9]) / 16
    np.testing.assert_allclose(np.bincount(times_kept(2, seed=1)) / 4000, binomial, atol=0.03)
    assert (times_kept(1, seed=1) == times_kept(1, seed=1)).all()
    assert (times_kept(1, seed=1) != times_kept(1, seed=2)).mean() > 0.3
    assert (times_kept(1, seed=None) != times_kept(1, seed=None)).mean() > 0.3
    prediction = Engine(artifact).predict(artifact.weights, arrays(recipe))
    np.testing.assert_allclose(prediction[0], artifact.weights)


@pytest.mark.parametrize(
    "build",
    [
        lambda: zoo.transformer(dropout=0.2),
        lambda: zoo.regression(
            zoo.Wired(lambda x, a: a(x + torch.randn_like(x) if a.training else x), nn.Linear(3, 2)), 3
        ),
        lambda: zoo.first_output(nn.LSTM(3, 4, 2, dropout=0.3, batch_first=True)),
        lambda: zoo.stack(nn.Conv1d(2, 6, 2), nn.Dropout1d(0.5), nn.Dropout(0.1, inplace=True), shape=[2, 4]),
    ],
)
def test_noise_and_dropout_inside_other_layers_pass_the_gradient_check(build):
    assert export(build(), "model", per_example=True).manifest.draws.per_example > 0


def test_export_repeats_exactly_and_leaves_the_module_and_the_random_state_alone():
    recipe = zoo.stack(nn.Linear(3, 3), nn.Dropout(), shape=[3])
    random_state = torch.get_rng_state()
    with torch.no_grad():
        assert export(recipe, "model").graphs == export(recipe, "model").graphs
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not recipe.module.training
