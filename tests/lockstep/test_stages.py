"""Staged artifacts: what they compute at each party, and what is refused."""

import copy
import dataclasses
import json

import msgspec
import numpy as np
import pytest
import torch

from edge_agent.lockstep.table import run_together
from edge_agent.training.engine import Engine
from edge_agent.training.staged import Passes
from fleet_core.artifact.bundle import pack_artifact, unpack_artifact
from fleet_core.artifact.folder import load_artifact, save_artifact
from fleet_core.artifact.manifest import parse_manifest
from fleet_core.artifact.passes import alone
from fleet_core.errors import InputError, ProtocolError
from model_export.stages import Call, Exchange, Staged
from tests.federation import line_artifact
from tests.lockstep.models import (
    Vertical,
    artifact_of,
    batches,
    echo,
    unsplit_echo,
    unsplit_vertical,
    vertical,
)


def at_each(artifact, own, work, hub_apart=False):
    engine = Engine(artifact)

    def party(seat):
        roles = {"member": bool(seat) or not hub_apart, "hub": not seat}
        return lambda exchange: work(Passes(engine, exchange, **roles), artifact.weights, own[seat])

    return run_together([party(seat) for seat in range(len(own))])


def test_members_find_the_unsplit_models_outputs_and_gradients():
    artifact, own = artifact_of(echo), batches(3)
    guesses, gradients = unsplit_echo(own)
    np.testing.assert_allclose(at_each(artifact, own, Passes.predict), guesses, atol=1e-6)
    np.testing.assert_allclose(
        [one for _, one in at_each(artifact, own, Passes.gradient)], gradients, atol=1e-5
    )
    assert len(artifact.manifest.staging.stages) == 4  # the cell once, for both of its calls


def test_a_hub_with_only_labels_trains_members_with_only_inputs():
    own = batches(3)
    held = [{"y": own[0]["y"]}, {"x": own[1]["x"]}, {"x": own[2]["x"]}]
    losses, gradients = zip(*at_each(artifact_of(vertical), held, Passes.gradient, True), strict=True)
    np.testing.assert_allclose(gradients, unsplit_vertical(own), atol=1e-6)
    assert [loss is None for loss in losses] == [False, True, True]


def test_each_party_clips_each_persons_gradient():
    own, owners, clip = batches(3), np.array([5, 5, 2, 9, 2, 5]), 0.3
    found = at_each(artifact_of(vertical), own, lambda p, w, b: p.clipped_gradient(w, b, owners, clip), True)
    each = np.array([unsplit_vertical(own, owners == person) for person in (2, 5, 9)])
    norms = np.linalg.norm(each, axis=2, keepdims=True)
    assert (norms > clip).any()
    np.testing.assert_allclose(found, (each * np.minimum(1, clip / norms)).sum(0), atol=1e-6)


def test_steps_in_stages_follow_torchs_adam():
    artifact, (own,) = artifact_of(echo), batches(1, 18)
    engine, module = Engine(artifact), copy.deepcopy(echo().module)
    state, optimizer = engine.start(artifact.weights), torch.optim.Adam(module.parameters(), 0.01)
    Passes(engine, alone).train(state, own, 6, 0.01)
    for x, y in zip(torch.tensor(own["x"]).split(6), torch.tensor(own["y"]).split(6), strict=True):
        optimizer.zero_grad()
        ((module(x) - y) ** 2).mean().backward()
        optimizer.step()
    for span in artifact.manifest.spans:
        expected = module.get_parameter(span.name).detach().numpy().ravel()
        np.testing.assert_allclose(state.weights[span.place], expected, atol=1e-5)


def test_dropout_acts_in_training_only():
    artifact, (own,) = artifact_of(echo, 0.5), batches(1)
    passes = Passes(Engine(artifact), alone)
    assert len({passes.gradient(artifact.weights, own, seed)[0] for seed in (0, 0, 1)}) == 2
    np.testing.assert_allclose(passes.predict(artifact.weights, own), unsplit_echo([own])[0][0], atol=1e-6)


def test_stages_survive_a_folder_and_a_plain_model_replaces_them_in_the_first_format(tmp_path):
    save_artifact(artifact_of(echo), tmp_path)
    assert load_artifact(tmp_path).graphs == artifact_of(echo).graphs
    save_artifact(line_artifact(), tmp_path)
    assert not list(tmp_path.glob("stage*"))
    written = json.loads((tmp_path / "manifest.json").read_text())
    del written["staging"]
    assert parse_manifest(json.dumps(written).encode()).format == 1


def test_a_stage_is_screened_like_any_graph():
    artifact = artifact_of(echo)
    assert unpack_artifact(pack_artifact(artifact), 1 << 30).manifest == artifact.manifest
    looping = artifact.graphs["stage1-forward"].replace(b"Tanh", b"Loop")
    forged = dataclasses.replace(artifact, graphs={**artifact.graphs, "stage1-forward": looping})
    with pytest.raises(ProtocolError, match=r"stage1-forward.*Loop"):
        unpack_artifact(pack_artifact(forged), 1 << 30)


def test_a_manifest_whose_plan_has_a_hole_is_refused():
    written = json.loads(msgspec.json.encode(artifact_of(echo).manifest))
    del written["staging"]["plan"][1]
    with pytest.raises(ValueError, match="'total0' before anything makes it"):
        parse_manifest(json.dumps(written).encode())


def test_a_plan_cannot_use_an_array_at_the_wrong_party():
    plan = [
        Call("encoder", ("x",), ("map",)),
        Exchange("gather", "map", "maps"),
        Call("middle", ("maps",), ("y",)),
    ]
    with pytest.raises(InputError, match="only the hub can use 'maps'"):
        Staged(Vertical(), ("x",), plan, "y")
