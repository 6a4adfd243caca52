from functools import partial

import numpy as np
import pandas as pd
import pytest

import wayside
from edge_agent.tasks.communities import TASK, CommunityData
from edge_agent.tasks.communities.grid import Grid
from edge_agent.tasks.definition import Context
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import load_artifact
from tests.townsfolk import TOWNS, town_of, write_folder
from wayside.report.tasks.communities import adjusted_rand


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, out = write_folder(tmp_path_factory.mktemp("towns"), people=30), tmp_path_factory.mktemp("run")
    overrides = ["privacy.epsilon=inf", "devices=3", "rounds=6", "options.communities=3", "data.cells=24"]
    simulation = wayside.load_simulation(
        None, overrides, {"task": "communities", "data.paths": [str(folder)]}
    )
    return simulation, wayside.simulate(simulation, out, out / "members.csv"), out


def test_the_adjusted_rand_index_of_a_textbook_table():
    # Yeung and Ruzzo (2001), example 1.
    classes, clusters = (
        np.repeat([0, 0, 1, 1, 1, 2], [1, 1, 1, 2, 1, 4]),
        np.repeat([0, 1, 0, 1, 2, 2], [1, 1, 1, 2, 1, 4]),
    )
    assert adjusted_rand(classes, clusters) == pytest.approx(
        (7 - 14 * 13 / 45) / ((14 + 13) / 2 - 14 * 13 / 45)
    )


def test_cells_hold_equal_numbers_of_places_and_every_place_once():
    points = np.random.default_rng(0).lognormal(size=(2400, 2))
    counts = Grid.parse(str(Grid.over(points, 24))).count(points, np.ones(2400, int))
    assert counts.sum() == 2400 and np.ptp(counts) <= 2


def test_bounds_alone_give_equal_cells_and_a_live_job_needs_a_public_map():
    grid = Grid.parse(TASK.model_options(CommunityData(bounds=(0, 10, 4, 14), cells=16), None)["grid"])
    assert np.diff(grid.boxes, axis=1) == pytest.approx(1)
    with pytest.raises(wayside.InputError, match=r"data\.bounds"):
        TASK.model_options(CommunityData(), None)
    with pytest.raises(wayside.InputError, match="south, west"):
        wayside.load_simulation(None, ["data.bounds=41,-74,40,-73"], {"task": "communities"})


def test_it_finds_the_towns_as_the_central_run_does(run):
    _, report, out = run
    members = pd.read_csv(out / "members.csv")
    assert (
        adjusted_rand(members.community.to_numpy(), town_of(members.person.str[1:].astype(int).to_numpy()))
        == 1
    )
    assert report.test["adjusted_rand"] == 1
    assert report.details["sizes"] == pytest.approx([1 / 3] * 3, abs=0.01)
    assert "Communities on the map" in (out / "report.html").read_text()


def test_an_update_stays_within_the_clip_and_the_answer_names_the_persons_town(run):
    simulation, _, out = run
    artifact, dataset = load_artifact(out / "artifact"), TASK.read(simulation.data)
    context, engine = (
        Context(simulation.job(), artifact.manifest, simulation.data, dataset.public, False),
        Engine(artifact),
    )
    person = TASK.prepare(dataset.people["u2"], context)
    learner = TASK.learner(simulation.job(), engine, artifact.weights, person, np.random.default_rng(0))
    assert 0.85 < np.linalg.norm(learner.update(artifact.weights, 5)) <= 1
    answer = person.answer(partial(engine.predict, artifact.weights), {}, artifact.manifest)
    south, west, north, east = answer["its_cells"][0]["bounds"]
    assert south - 0.05 < TOWNS[2][0] < north + 0.05 and west - 0.05 < TOWNS[2][1] < east + 0.05
    assert sum(answer["memberships"]) == pytest.approx(1, abs=1e-3)
