"""The task next-place on generated people: no look ahead, honest ranks, learning, and answers on the device."""

import dataclasses
import functools
import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import wayside
from edge_agent.intake.checkins import Catalogue, CheckinData, Visits
from edge_agent.tasks.definition import Context
from edge_agent.tasks.next_place import TASK
from edge_agent.tasks.next_place.ranks import measures_of, model_ranks, rule_ranks
from edge_agent.tasks.next_place.surroundings import Surroundings
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from fleet_core.next_place import SHARES
from fleet_core.roads.geometry import great_circle_m
from model_export.catalog import build_artifact
from wayside.simulation.settings import load_simulation

PLACES = 120
POSITIONS = np.random.default_rng(0).uniform((40.6, -74.1), (40.9, -73.8), (PLACES, 2))
CATALOGUE = Catalogue(
    tuple(f"p{n}" for n in range(PLACES)), *POSITIONS.T, np.arange(PLACES) % 3, ("a", "b", "c"), True
)
SLOW_MODELS = [pytest.param(name, marks=pytest.mark.slow) for name in ("stsan", "flashback")]


@functools.cache
def exported(model):
    artifact = build_artifact(model, task="next-place")
    return artifact, Engine(artifact), load_simulation(None, [], {"task": "next-place", "model": model}).job()


def visits_to(places, gaps_s=6 * 3600):
    place = np.asarray(places, np.int64)
    time_s = 1_700_000_000 + np.cumsum(np.broadcast_to(gaps_s, place.shape))
    zeros = np.zeros_like(place)
    return Visits(place, time_s, time_s + 3 * 86_400, zeros + 1, zeros.astype(np.int8), zeros)


def wanderer(seed, count=150):
    rng = np.random.default_rng(seed)
    return visits_to(rng.zipf(1.2, count) % PLACES, rng.integers(60, 86_400, count))


def prepared(visits, model="place-ranker", catalogue=CATALOGUE, testing=True):
    artifact, _, job = exported(model)
    context = Context(job, artifact.manifest, CheckinData(), Surroundings(catalogue, "calendar"), testing)
    return TASK.prepare(visits, context)


@pytest.mark.parametrize("model", ["place-ranker", *SLOW_MODELS])
@pytest.mark.parametrize("at", [1, 2, 3, 40, 149])
def test_inputs_depend_on_nothing_from_the_target_on(model, at):
    visits = wanderer(at)
    whole, cut = (prepared(v, model).inputs.batch(np.array([at])) for v in (visits, visits.take(slice(at))))
    for name in whole.keys() - {"chosen"}:
        np.testing.assert_array_equal(whole[name], cut[name], name)
        assert np.isfinite(whole[name]).all()


def test_shares_match_a_count_by_hand():
    batch = prepared(visits_to([1, 2, 1, 3, 1, 2, 1])).inputs.batch(np.array([7]))
    features = dict(zip(batch["row"][0].tolist(), batch["features"][0], strict=True))
    followed = [(features[place][SHARES.index("followed this place")] / 2) ** 2 for place in (1, 2, 3)]
    assert followed == pytest.approx([0, 2 / 3.5, 1 / 3.5])


def slow_rank(history, target, first=()):
    visits, last = Counter(history), {place: n for n, place in enumerate(history)}
    away = great_circle_m(POSITIONS, POSITIONS[history[-1]])
    order = sorted(range(PLACES), key=lambda p: (-first.count(p), -visits[p], -last.get(p, -1), away[p]))
    return order.index(target) + 1


def test_the_rules_rank_the_whole_catalogue_as_a_slow_sort_does():
    data, at = prepared(wanderer(1)), np.arange(1, 150)
    place, found = data.inputs.visits.place.tolist(), rule_ranks(data.inputs, at)
    followers = [[place[n] for n in range(1, t) if place[n - 1] == place[t - 1]] for t in at]
    assert found["own_most_frequent"].tolist() == [slow_rank(place[:t], place[t]) for t in at]
    assert found["own_markov_chain"].tolist() == [
        slow_rank(place[:t], place[t], followers[t - 1]) for t in at
    ]


def test_a_model_gives_every_place_a_rank_of_its_own():
    history, ranks, at = wanderer(2).place.tolist(), [], np.array([150])
    for target in range(PLACES):
        inputs = prepared(visits_to([*history, target])).inputs
        batch = inputs.batch(at)
        ranks += model_ranks(inputs, at, batch["features"][..., 0], batch).tolist()
    assert sorted(ranks) == list(range(1, PLACES + 1))


def test_measures_follow_their_definitions():
    found = {name: np.mean(each) for name, each in measures_of(np.array([1.0, 5.0, 10.0]), 10).items()}
    assert found == pytest.approx({"acc1": 1 / 3, "acc5": 2 / 3, "mrr": 1.3 / 3, "apr": 1.7 / 3})


@pytest.mark.parametrize("model", ["place-ranker", *SLOW_MODELS])
def test_it_learns_a_round_trip_that_a_markov_chain_cannot(model):
    """From the station one goes on to work or back home, by where one came from."""
    artifact, engine, job = exported(model)
    data = prepared(visits_to([1, 2, 3, 2] * 50, np.random.default_rng(0).integers(60, 86_400, 200)), model)
    weights = TASK.learner(job, engine, artifact.weights, data, np.random.default_rng(0)).train_alone(
        artifact.weights
    )
    assert data.test(functools.partial(engine.predict, weights))["acc1"].mean() == 1
    assert data.test_baselines()["own_markov_chain"]["acc1"].mean() <= 0.75


def ask(data, **question):
    artifact, engine, _ = exported("place-ranker")
    return data.answer(functools.partial(engine.predict, artifact.weights), question, artifact.manifest)


def test_a_device_answers_after_its_last_visit_or_a_new_one():
    data = prepared(visits_to([1, 2, 3] * 20), testing=False)
    assert [(p["place"], p["category"]) for p in ask(data, top=1)["places"]] == [("p1", "b")]
    later = ask(data, place="p1", time="2023-11-30T04:13", top=32)
    assert (later["after"], later["places"][0]["place"]) == ("p1", "p2")
    assert sum(place["probability"] for place in later["places"]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"place": "nowhere"}, "not in the catalogue"),
        ({"place": "p1", "time": "2001-01-01"}, "before the last"),
        ({"place": "p1", "time": "noon"}, "not a time"),
        ({"time": "2024-01-01"}, "place"),
        ({"top": 0}, "top"),
        ({"plase": "p1"}, "plase"),
    ],
)
def test_bad_questions_are_named(question, message):
    with pytest.raises(InputError, match=message):
        ask(prepared(visits_to([1, 2]), testing=False), **question)


def test_one_record_without_a_position_trains_nothing_and_still_answers():
    nowhere = dataclasses.replace(
        CATALOGUE, latitude=np.full(PLACES, np.nan), longitude=np.full(PLACES, np.nan)
    )
    (artifact, engine, job), data = exported("place-ranker"), prepared(visits_to([7]), catalogue=nowhere)
    learner = TASK.learner(job, engine, artifact.weights, data, np.random.default_rng(0))
    assert not learner.update(artifact.weights, 0).any()
    assert data.test(engine.predict) == data.test_baselines() == {}
    assert [(p["place"], p["latitude"]) for p in ask(data)["places"]] == [("p7", None)]


@pytest.mark.slow
def test_a_fleet_learns_the_round_trip_together(tmp_path):
    rng, lines = np.random.default_rng(0), ["user,place,time,lat,lon"]
    for person in range(8):
        visits = visits_to(
            np.tile(rng.permutation(PLACES)[:3][[0, 1, 2, 1]], 25), rng.integers(60, 86_400, 100)
        )
        for place, time_s in zip(visits.place, visits.time_s, strict=True):
            lines.append(f"{person},{place},{time_s},{POSITIONS[place, 0]},{POSITIONS[place, 1]}")
    (tmp_path / "visits.csv").write_text("\n".join(lines))
    flags = {"task": "next-place", "data.paths": [str(tmp_path / "visits.csv")]}
    simulation = load_simulation(None, ["rounds=10", "privacy.epsilon=inf"], flags)
    wayside.simulate(simulation, tmp_path / "run", tmp_path / "test.csv")
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert report["test"]["acc1"] > 0.9 > report["baselines"]["own_markov_chain"]["acc1"]
    written = pd.read_csv(tmp_path / "test.csv")
    assert (written["place"] == written["predicted_1"]).mean() == pytest.approx(
        report["test"]["acc1"], abs=1e-4
    )


def test_a_catalogue_gathered_from_other_peoples_visits_is_named(tmp_path):
    rows = ["user,venue,time,lat,lon", "a,x,2024-03-18 10:00,52.5,13.4", "b,y,2024-03-18 11:00,52.6,13.4"]
    (tmp_path / "visits.csv").write_text("\n".join(rows))
    settings = TASK.settings(paths=(str(tmp_path),))
    assert "no privacy figure covers" in " ".join(TASK.read(settings).notes)
    (tmp_path / "places.csv").write_text("id,lat,lon\nx,52.5,13.4\ny,52.6,13.4\n")
    assert "no privacy figure covers" not in " ".join(TASK.read(settings).notes)
