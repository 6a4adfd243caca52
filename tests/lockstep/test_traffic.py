"""The staged traffic models against their unsplit forms, and the windows that they are fed."""

import copy
import functools
import json

import numpy as np
import pytest
import torch

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import TrafficData
from edge_agent.training.staged import Passes
from fleet_core.errors import InputError
from fleet_core.settings import load_settings
from model_export.exporter import export
from model_export.models.traffic.fedgtp import AdptPolu, adpt_polu, sprt_relu
from model_export.models.traffic.hubs import cnfgnn, split_gcn
from tests.lockstep.models import flat_gradient
from tests.lockstep.test_stages import at_each
from wayside.simulation.exporting import export_traffic
from wayside.simulation.run import simulate
from wayside.simulation.settings import Simulation

HELD, ROOM, WINDOWS = (3, 2, 3), 3, 4
NAMES = tuple("abcdefgh")


def lively(recipe):
    """Layers that start at zero would hide everything behind them."""
    with torch.no_grad():
        for parameter in recipe.module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return recipe


def members():
    rng, own = np.random.default_rng(0), []
    for seat, held in enumerate(HELD):
        present = np.tile(np.arange(ROOM) < held, (WINDOWS, 1)).astype("f4")
        readings, change = rng.normal(size=(2, WINDOWS, ROOM, 12)).astype("f4")
        node = np.tile(np.arange(ROOM) + sum(HELD[:seat]), (WINDOWS, 1)) % len(NAMES)
        weight = np.repeat(present[:, :, None], 12, 2)
        own.append(
            {"readings": readings, "present": present, "node": node, "change": change, "weight": weight}
        )
    return own


def dense_fedgtp(bodies, own, link):
    """The whole network at once, with the graph as an N x N matrix: no factors, no monomials, no sums."""
    embeddings = [body.embedding[:held] for body, held in zip(bodies, HELD, strict=True)]
    graph = torch.cat([link(b, e, torch.cat(embeddings)) for b, e in zip(bodies, embeddings, strict=True)])
    readings = torch.cat([torch.tensor(one["readings"][:, :n]) for one, n in zip(own, HELD, strict=True)], 1)

    def convolve(layer, name, joined):
        parts, mixed = (joined + graph @ joined / sum(HELD)).split(HELD, 1), []
        for body, embedding, part in zip(bodies, embeddings, parts, strict=True):
            pooled = getattr(body.cells[layer], name).pool(part).unflatten(2, (2, -1))
            mixed.append(torch.einsum("bndo,nd->bno", pooled, embedding))
        return torch.cat(mixed, 1)

    signals = readings.split(1, 2)
    for layer in range(len(bodies[0].cells)):
        states = [torch.zeros(WINDOWS, sum(HELD), bodies[0].head.in_features)]
        for signal in signals:
            reset, keep = convolve(layer, "gates", torch.cat([signal, states[-1]], 2)).sigmoid().chunk(2, 2)
            fresh = convolve(layer, "fresh", torch.cat([signal, reset * states[-1]], 2)).tanh()
            states.append(keep * states[-1] + (1 - keep) * fresh)
        signals = states[1:]
    return [body.head(part) for body, part in zip(bodies, signals[-1].split(HELD, 1), strict=True)]


def relu_link(body, rows, columns):
    return rows.relu() @ columns.relu().T


def polynomial_link(body, rows, columns):
    return sum(p * (rows @ columns.T) ** k for k, p in enumerate(body.factors.coefficients))


def assert_same(artifact, copies, own, forecasts):
    losses = [
        ((forecast[:, :n] - torch.tensor(one["change"][:, :n])).abs().sum() / one["change"].size)
        for forecast, one, n in zip(forecasts, own, HELD, strict=True)
    ]
    sum(losses).backward()
    for found, forecast, n in zip(at_each(artifact, own, Passes.predict), forecasts, HELD, strict=True):
        np.testing.assert_allclose(found[:, :n], forecast[:, :n].detach(), atol=1e-5)
    for (_, found), module in zip(at_each(artifact, own, Passes.gradient), copies, strict=True):
        expected = flat_gradient(module, artifact.manifest)
        for span in artifact.manifest.spans:
            error = np.linalg.norm(found[span.place] - expected[span.place])
            assert error <= 1e-4 * np.linalg.norm(expected[span.place]), span.name


@pytest.mark.parametrize(
    ("build", "link"),
    [
        (adpt_polu, polynomial_link),
        pytest.param(functools.partial(sprt_relu, layers=2), relu_link, marks=pytest.mark.slow),
    ],
)
def test_fedgtp_over_devices_has_the_unsplit_models_outputs_and_gradients(build, link):
    torch.manual_seed(0)
    recipe, own = lively(build(ROOM, hidden=4)), members()
    copies = [copy.deepcopy(recipe.module) for _ in HELD]
    assert_same(export(recipe, "fedgtp"), copies, own, dense_fedgtp([one.body for one in copies], own, link))


@pytest.mark.parametrize("build", [split_gcn, pytest.param(cnfgnn, marks=pytest.mark.slow)])
def test_a_hub_model_has_the_unsplit_models_outputs_and_gradients(build):
    torch.manual_seed(0)
    graph = np.random.default_rng(0).random((8, 8))
    recipe, own = lively(build(ROOM, 4, graph, NAMES)), members()
    copies = [copy.deepcopy(recipe.module) for _ in HELD]
    inputs = [[torch.tensor(one[name]) for name in recipe.inputs] for one in own]
    assert_same(export(recipe, "hub"), copies, own, recipe.module.together(inputs, copies))


@pytest.mark.parametrize(("width", "order", "columns"), [(2, 4, 15), (2, 2, 6), (3, 3, 20)])
def test_symmetric_monomials_give_the_polynomial_exactly(width, order, columns):
    factors, embedding = (
        AdptPolu(width, order),
        torch.randn(5, width, generator=torch.Generator().manual_seed(0)),
    )
    left, right = factors(embedding)
    expected = sum(p * (embedding @ embedding.T) ** k for k, p in enumerate(factors.coefficients))
    assert left.shape == (5, columns)
    torch.testing.assert_close(left @ right.T, expected)


def ramp(first, end, sensors=("a", "b")):
    steps = np.arange(first, end)
    values = (50 + 10 * np.sin(steps / 9)[:, None] * [1, -1]).astype("f4")
    return Series(sensors, values, np.datetime64("2024-01-01T00:00:00") + 300 * steps, 300)


def test_windows_line_up_by_time_and_carry_no_weight_outside_the_training_part():
    recipe = sprt_relu(ROOM)
    early, late = (TrafficData(ramp(first, 900), None, recipe).aligned for first in (0, 300))
    key = np.datetime64("2024-01-01T00:00:00").astype(int) // 300
    one, other = (own.examples_at(key + np.array([100, 400, 600])) for own in (early, late))
    for batch in (one, other):
        for name, steps in (("readings", np.arange(388, 400)), ("change", np.arange(400, 412))):
            assert np.corrcoef(batch[name][1, 0], np.sin(steps / 9))[0, 1] > 0.9999
    assert one["weight"].any(axis=(1, 2)).tolist() == [True, True, False]
    assert other["weight"].any(axis=(1, 2)).tolist() == [False, True, True]
    assert one["present"][0].tolist() == [1, 1, 0]


def test_a_sensor_that_the_hubs_graph_lacks_is_named():
    with pytest.raises(InputError, match="no sensor 'z'"):
        TrafficData(ramp(0, 300, ("a", "z")), None, split_gcn(ROOM, 4, np.ones((8, 8)), NAMES))


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["model=traffic-cnfgnn"], "needs the road graph"),
        (["model=fedgtp-adptpolu", "options.order=0"], "options.order is 0"),
    ],
)
def test_a_job_that_cannot_run_is_told_why(overrides, reason):
    with pytest.raises(InputError, match=reason):
        export_traffic(load_settings(Simulation, None, overrides), ROOM)


def simulated(folder, model, *overrides):
    speeds = np.hstack([ramp(shift, 600 + shift).values for shift in (0, 3, 6)])
    np.savetxt(folder / "speeds.csv", speeds, "%.2f", ",", header="a,b,c,d,e,f", comments="")
    np.savetxt(folder / "roads.csv", np.eye(6) + np.eye(6, k=1) / 2, "%.1f", ",")
    data = [f"data.paths={folder / 'speeds.csv'}", f"data.graph={folder / 'roads.csv'}", "data.step=5min"]
    job = ["rounds=3", "devices=3", "training.batch_size=8", "training.most_steps=10", *overrides]
    simulate(load_settings(Simulation, None, [f"model={model}", *data, *job]), folder / "out")
    return json.loads((folder / "out" / "report.json").read_text())


@pytest.mark.slow
def test_the_baseline_of_each_device_alone_hears_no_other(tmp_path):
    mixed, deaf = (
        simulated(tmp_path, "traffic-mix", "baselines=alone", "training.personal_steps=0", *more)
        for more in ((), ("policy.lockstep=never",))
    )
    assert mixed["lockstep"]["round_trips"] > deaf["lockstep"]["round_trips"] == 0
    assert mixed["baselines"]["each_device_alone"] == deaf["baselines"]["each_device_alone"]
    assert mixed["test"] != deaf["test"]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "trips"), [("fedgtp-sprtrelu", 48), ("traffic-split-gcn", 4)])
def test_simulate_trains_in_lockstep_and_weighs_the_links(tmp_path, model, trips):
    report = simulated(tmp_path, model, "options.hidden=4")
    assert report["test"]["mae"] < report["baselines"]["last_value"]["mae"]
    assert report["lockstep"]["round_trips"] > 30 * trips
    assert (report["lockstep"]["silences"], report["lockstep"]["clipped"]) == (0, 0)
    rise = np.array(report["lockstep"]["links"]["rise"])
    assert np.diagonal(rise, 1).all()
    assert (rise[0, 2] == 0) == (model == "traffic-split-gcn")  # three hops apart, past its two convolutions
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Which links between devices matter" in page
    assert "more bytes than float32" in page
    assert ("the hub can all but read" if model == "traffic-split-gcn" else "hidden states") in page
