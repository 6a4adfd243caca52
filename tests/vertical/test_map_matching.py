import dataclasses
import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from edge_agent.tasks.map_matching import TASK
from edge_agent.tasks.map_matching.folder import read_study
from edge_agent.tasks.map_matching.holdings import Traces, read_traces, reader_for, trained_model
from edge_agent.tasks.map_matching.training import both_inputs
from edge_agent.tasks.map_matching.trips import Trace
from edge_agent.vertical.task import Holding
from fleet_core.errors import InputError
from model_export.models.map_matching import guided
from tests.vertical.rig import converse, train
from wayside.matching import match_files
from wayside.operating.vertical import make_plan
from wayside.simulation.cellular.comparison import scored_trips
from wayside.simulation.run import simulate
from wayside.simulation.settings import load_simulation

PAIRS = ('data.pairs=[["ab","A","B"],["bc","B","C"]]', "data.cloud=cloud")
ONE_STEP = ("rounds=1", "training.batch_size=32", "privacy.epsilon=inf")


@pytest.fixture(scope="module")
def simulation(town):
    return load_simulation(None, [*PAIRS, *ONE_STEP], {"task": "map-matching", "data.graph": str(town[0])})


@pytest.fixture(scope="module")
def plan(simulation):
    """With weights off their start, where many gradients are zero."""
    plan = make_plan(simulation, 1, testing=False)
    weights = plan.artifact.weights
    weights += np.random.default_rng(0).normal(0, 0.05, len(weights)).astype(np.float32)
    return plan


def own(simulation, *paths):
    return replace(simulation.data, paths=tuple(map(str, paths)))


def test_six_parties_under_bgv_find_the_gradient_of_the_unsplit_model(town, simulation, plan, tmp_path):
    held = {name: TASK.records(own(simulation, town[1] / name), plan) for name in "ABC"}
    held |= {name: TASK.labels(own(simulation, town[1]), plan) for name in ("ab", "bc")}
    parties, found = train(plan, held, tmp_path), np.zeros(plan.artifact.manifest.size)
    for party in map(parties.get, held):
        found[party.half.own] += party.release.decode(party.progress.upload_for(0)) * 32

    # The options at junctions are discrete, and ties on a grid of streets turn on the last bit of a sum.
    routes = [held[name].held for name in ("ab", "bc")]
    lessons = {one.cases[row].person: lesson for one in routes for row, lesson in one._lessons.items()}

    reader, recipe, spans = reader_for(simulation.data, None), guided("whole"), plan.artifact.manifest.spans
    trips, parameters = read_study(reader, town[1]).trips, dict(recipe.module.named_parameters())
    for span in spans:
        parameters[span.name].data = torch.tensor(plan.artifact.weights[span.place]).reshape(span.shape)
    slots = torch.tensor(np.stack([both_inputs(trip) for trip in trips]))
    ports = {
        name: np.stack([lessons[trip.person][name] for trip in trips]) for name in lessons[trips[0].person]
    }
    scores = recipe.module(slots, *(torch.tensor(ports[name]) for name in list(recipe.inputs)[1:]))
    (recipe.loss(scores, torch.tensor(ports["choice"])) * len(trips)).backward()
    expected = np.concatenate([parameters[span.name].grad.numpy().ravel() for span in spans])

    assert parties["ab"].people + parties["bc"].people == len(trips) == 15
    for party in (parties["A"], parties["ab"]):
        half = party.half.own
        assert np.linalg.norm((found - expected)[half]) < 2e-4 * np.linalg.norm(expected[half])


def test_a_simulation_trains_on_nobody_whom_it_scores(town, simulation, plan):
    study = read_study(reader_for(simulation.data, None), town[1])
    scored = {trip.person for part in ("validation", "test") for trip in scored_trips(study, part)}
    testing = dataclasses.replace(plan, terms=replace(plan.terms, testing=True))
    live, held_out = (
        {case.person for case in TASK.labels(own(simulation, town[1]), one).held.cases}
        for one in (plan, testing)
    )
    assert scored <= live and held_out and not scored & held_out


def test_an_operator_on_another_clock_stops_the_training(town, simulation, plan, tmp_path, monkeypatch):
    monkeypatch.setattr("edge_agent.tasks.map_matching.holdings.MOST_UNSEEN", 5)
    held = {name: TASK.records(own(simulation, town[1] / name), plan) for name in "BC"}
    held |= {name: TASK.labels(own(simulation, town[1]), plan) for name in ("ab", "bc")}
    traces = read_traces(reader_for(simulation.data, None), own(simulation, town[1] / "A"))
    held["A"] = Holding(Traces({one: Trace(its.time_s - 10_800, its.xy) for one, its in traces.items()}))
    with pytest.raises(InputError, match="same clock"):
        train(plan, held, tmp_path)


def test_a_record_in_two_of_an_operators_exports_counts_once(town, simulation, tmp_path):
    reader, copy = reader_for(simulation.data, None), shutil.copytree(town[1] / "A", tmp_path / "again")
    once, twice = (read_traces(reader, own(simulation, town[1] / "A", *more)) for more in ([], [copy]))
    assert once and [len(one) for one in twice.values()] == [len(one) for one in once.values()]


@pytest.mark.parametrize("operators", ["AB", "B"])
def test_serving_across_parties_gives_the_routes_of_matching_in_one_place(
    town, simulation, plan, tmp_path, operators
):
    (roads, folder), weights, pair, out = (
        town,
        plan.artifact.weights,
        plan.terms.parties.pairs[0],
        tmp_path / "r.json",
    )
    settings = {name: own(simulation, *[folder / name] * (name in operators)) for name in "AB"}
    services = {"ab": TASK.service(simulation.data, plan, weights, out)}
    services |= {name: TASK.service(settings[name], plan, weights, None) for name in "AB"}
    converse(
        plan, {name: partial(lambda one, post: one.held(post, pair), one) for name, one in services.items()}
    )

    trained_model(plan, weights).save(tmp_path / "matcher")
    expected = match_files([folder / name for name in operators], roads, model=tmp_path / "matcher")[
        "features"
    ]
    found = json.loads(out.read_text())["features"]
    assert [one["geometry"] for one in found] == [one["geometry"] for one in expected]
    assert [one["properties"]["operators"] for one in found] == [
        list(one["properties"]["records"]) for one in expected
    ]
    assert len(found) >= 13 and all(one["geometry"] for one in found)


@pytest.mark.parametrize(
    ("paths", "overrides", "fault"),
    [
        ([1], [], "give one map"),
        ([0, 1], ['data.pairs=[["m","A","Z"]]'], "Make them agree"),
        ([0], ["devices=4"], "does not apply"),
        ([0], ["data.region=Brazil"], "two letters"),
    ],
)
def test_simulate_names_what_is_wrong(town, tmp_path, paths, overrides, fault):
    flags = {"task": "map-matching", "data.paths": [str(town[at]) for at in paths]}
    with pytest.raises(InputError, match=fault):
        simulate(load_simulation(None, overrides, flags), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_simulate_runs_from_a_map_alone_and_is_private_by_default(town, tmp_path):
    overrides = ["rounds=2", "data.dual_sim=20", "data.single_sim=3", "data.compare=hmm"]
    flags = {"task": "map-matching", "data.paths": [str(town[0])]}
    report = simulate(load_simulation(None, overrides, flags), tmp_path, tmp_path / "routes.csv")
    assert report.simulated_data and report.devices == 6 and report.privacy.epsilon == pytest.approx(8)
    assert report.test["f1"] > 0.5 * report.baselines["hmm"]["f1"] > 0
    assert "Simulated data" in (tmp_path / "report.html").read_text()
    assert "LINESTRING" in (tmp_path / "routes.csv").read_text()
    assert match_files([tmp_path / "simulated/A"], town[0], model=tmp_path / "matcher")["features"][0][
        "geometry"
    ]
