import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

import wayside
from edge_agent.intake.checkins import CheckinData
from edge_agent.rounds.crowd import learner_for
from edge_agent.rounds.device import Device
from edge_agent.tasks.definition import Context
from edge_agent.tasks.places import TASK
from edge_agent.tasks.places.examples import hits_of
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import load_artifact
from fleet_core.protocol import messages as m
from tests.federation import Federation, overhear
from tests.live import WAYSIDE, LiveFleet, free_ports, wait_for
from tests.townsfolk import PLACES, favourites, write_checkins, write_folder, write_places
from wayside.simulation.exporting import export_for_people


def simulation_of(folder, *overrides):
    return wayside.load_simulation(None, overrides, {"task": "places", "data.paths": [str(folder)]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("towns"))


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return wayside.simulate(
        simulation_of(folder, "privacy.epsilon=inf", "devices=3"), out, out / "top.csv"
    ), out


@pytest.fixture(scope="module")
def trained(run):
    return load_artifact(run[1] / "artifact")


def people_of(simulation, artifact, testing=False):
    dataset = TASK.read(simulation.data)
    context = Context(simulation.job(), artifact.manifest, simulation.data, dataset.public, testing)
    return {name: TASK.prepare(visits, context) for name, visits in dataset.people.items()}


def test_the_measures_of_a_list():
    found = hits_of(np.array([7, 1, 8]), np.array([1, 2]))
    assert found == pytest.approx({"recall10": 0.5, "precision10": 0.1, "ndcg10": 0.6309 / 1.6309}, abs=1e-4)


def test_embeddings_find_the_circle_that_geography_and_popularity_cannot(run, folder):
    report, out = run
    top, visits = pd.read_csv(out / "top.csv"), pd.read_csv(folder / "checkins.csv")
    own = [
        int(place[1:]) in favourites(int(name[1:])) for name, place in zip(top.person, top.place, strict=True)
    ]
    assert np.mean(own) > 0.85
    assert report.test["recall10"] > 1.3 * max(one["recall10"] for one in report.baselines.values())
    hits = top.merge(visits, left_on=["person", "place"], right_on=["user", "place"])
    assert (hits.time > "2024-03-17").all()  # nothing that was known is recommended
    assert report.test["recall10"] == pytest.approx(len(hits) / (60 * 4))


def test_the_first_weights_do_not_depend_on_who_went_where(folder, tmp_path):
    write_places(tmp_path / "places.csv")
    write_checkins(tmp_path / "checkins.csv", [4], visits=3)
    live = CheckinData(catalogue=str(folder / "places.csv"))
    options = [TASK.model_options(live, TASK.read(simulation_of(one).data)) for one in (folder, tmp_path)]
    assert options[0] == options[1] == TASK.model_options(live, None)


@pytest.mark.parametrize("epsilon", ["8", "inf"])
def test_an_upload_is_dense_masked_and_of_one_size_whatever_was_visited(tmp_path, trained, epsilon):
    write_places(tmp_path / "places.csv")
    for person, visits in enumerate((1, 8, 28)):
        write_checkins(tmp_path / f"checkins-{person}.csv", [person], visits)
    simulation = simulation_of(tmp_path, f"privacy.epsilon={epsilon}", "rounds=1")
    people = list(people_of(simulation, trained).values())

    class Visitor(Device):
        def make_learner(self, job, engine, artifact, rng):
            return TASK.learner(job, engine, artifact.weights, people[int(self.name[1:])], rng)

    federation = Federation(simulation.job(), 3, kind=Visitor, artifact=trained, data=people.__getitem__)
    heard = overhear(federation)
    federation.finish()
    uploads = [message.vector for _, message in heard if isinstance(message, m.Upload) and message.vector]
    assert len(uploads) == 3 and len(set(map(len, uploads))) == 1
    assert len(uploads[0]) > trained.manifest.shared
    for upload in uploads:  # unmasked, nearly all of its bytes would be zero
        shares = np.bincount(np.frombuffer(upload, np.uint8), minlength=256) / len(upload)
        assert shares.max() < 2 / 256


def test_each_person_in_a_crowd_is_clipped_apart(folder, trained):
    simulation = simulation_of(folder, "privacy.unit=subject", "privacy.example_clip=0.5")
    people, engine = people_of(simulation, trained), Engine(trained)

    def total(names):
        some, rng = {name: people[name] for name in names}, np.random.default_rng(0)
        return learner_for(simulation.job(), engine, trained.weights, some, TASK.learner, rng).update(
            trained.weights, 1
        )

    assert np.linalg.norm(total(["u0", "u6", "u12"]) - total(["u0", "u6"])) == pytest.approx(0.5, abs=1e-4)


def test_the_learner_and_the_graph_score_alike(folder, trained):
    simulation, engine = simulation_of(folder), Engine(trained)
    person = people_of(simulation, trained)["u1"]
    learner = TASK.learner(simulation.job(), engine, trained.weights, person, np.random.default_rng(0))
    terms = learner.terms(trained.weights)
    scores = dict(zip(person.atlas.rows[learner.slate.slots], terms @ trained.weights[:6], strict=True))
    listed = person.predictions(partial(engine.predict, trained.weights))
    pairs = [
        (scores.get(int(name[1:])), score)
        for name, score in zip(listed["place"], listed["score"], strict=True)
    ]
    ours, graphs = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
    assert ours == pytest.approx(graphs, abs=1e-3)


def test_questions(folder, trained):
    person = people_of(simulation_of(folder), trained)["u0"]
    ask = partial(person.answer, partial(Engine(trained).predict, trained.weights), manifest=trained.manifest)
    visited = set(pd.read_csv(folder / "checkins.csv").query("user == 'u0'").place)
    best = [one["place"] for one in ask({"top": 5})["places"]]
    assert len(best) == 5 and set(best) <= {f"p{n}" for n in favourites(0)} - visited
    away = json.loads(json.dumps(ask({"near": [52.8, 13.4], "category": "cafe"})))["places"]
    assert len(away) == 10 and all(int(one["place"][1:]) // PLACES == 2 for one in away)
    assert {one["category"] for one in away} == {"Cafe"}
    assert ask({"near": [0, 0]}) == {"places": []}
    for question in ({"top": 0}, {"near": [95, 0]}, {"nearby": 1}, {"category": "Zoo"}):
        with pytest.raises(wayside.InputError):
            ask(question)


def test_another_catalogue_or_none_is_refused(folder, trained, tmp_path):
    write_folder(tmp_path, people=3)
    with (tmp_path / "places.csv").open("a") as file:
        file.write("extra,52.5,13.4,Park\n")
    with pytest.raises(wayside.InputError, match="another list of places"):
        people_of(simulation_of(tmp_path), trained)
    with pytest.raises(wayside.InputError, match=r"data\.catalogue"):
        export_for_people(simulation_of(folder), None)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "key"), [("places", "places"), ("communities", "community")])
def test_it_trains_on_a_live_fleet_and_answers_on_the_device(tmp_path, task, key):
    write_places(tmp_path / "places.csv")
    (tmp_path / "roomy.toml").write_text('name = "roomy"\narchitecture = "x86_64"\n[cpu]\nbusy_share = 1\n')
    common = ["--task", task, "--set", f"data.catalogue={tmp_path / 'places.csv'}"]
    with LiveFleet(tmp_path) as fleet:
        for number, port in enumerate(free_ports(3)):
            write_checkins(tmp_path / f"{number}.csv", [6 * number])
            words = [
                "agent",
                "run",
                "--state",
                fleet.enrol(f"d{number}"),
                "--data",
                tmp_path / f"{number}.csv",
            ]
            words += [*common, "--set", f"http.port={port}", "--profile", tmp_path / "roomy.toml"]
            fleet.spawn(f"d{number}", [*WAYSIDE, *map(str, words)])
        wait_for(lambda: all(fleet.client.device(f"d{number}").heard_at for number in range(3)))
        done = fleet.wayside("job", "submit", *common, "--set", "rounds=2", "--wait")
        assert done.returncode == 0, done.stderr
        answer = wait_for(lambda: fleet.wayside("predict", "--state", tmp_path / "d0").stdout)
        assert json.loads(answer)[key]
