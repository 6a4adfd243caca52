"""The task `travel-time`, on drives whose speeds are known: from traces, through the model, to the trip planner."""

from dataclasses import replace

import numpy as np
import pytest

from coordinator.trips.settings import StreetSettings, TrafficSettings, TripSettings
from edge_agent.rounds.crowd import Pooled
from edge_agent.tasks.definition import Context
from edge_agent.tasks.travel_time import TASK
from edge_agent.tasks.travel_time.drives import TravelTimeData
from edge_agent.tasks.travel_time.routes import areas_of, hours_of
from edge_agent.training.engine import Engine
from fleet_core.artifact.folder import save_artifact
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from model_export.catalog import build_artifact
from tests.coordinator.trips.asking import TUESDAY, ask
from tests.edge_agent.traces.files import START, northward, write_csv, write_plt
from tests.town import at, write_town
from wayside.cli.traces import speeds

MONDAY = 1_778_457_600  # 2026-05-11
SECONDS = {8: 400, 14: 200}  # along the avenue's 2 km, by the hour
PACES = {"slow": 1.25, "usual": 1.0, "quick": 0.8}
AVENUE = [dict(zip(("lat", "lon"), at(4, column), strict=True)) for column in (0, 8)]


def drives(swapped=False):
    rows = []
    for person, pace in PACES.items():
        for day in (0, 1, 2, 3, 4, 7, 8, 9, 10, 11):
            for hour, seconds in SECONDS.items():
                took = round(seconds * pace)
                for t in range(0, took + 1, 2):
                    place = at(4, 8 * t / took)
                    rows.append(
                        (MONDAY + day * 86_400 + hour * 3600 + t, *place[:: -1 if swapped else 1], person)
                    )
    return rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("drives"), np.random.default_rng(0)
    path = write_csv(folder / "drives.csv", drives(), "time,lat,lon,driver")
    settings = TravelTimeData(paths=(str(path),), graph=str(write_town(folder)), drives="all")
    dataset = TASK.read(settings)
    artifact = build_artifact("default", task="travel-time", **TASK.model_options(settings, dataset))
    context, engine = Context(Job(), artifact.manifest, settings, dataset.public, True), Engine(artifact)
    people = {name: TASK.prepare(own, context) for name, own in dataset.people.items()}
    weights = TASK.train_centrally(Job(), engine, artifact.weights, Pooled(list(people.values())), rng)
    learners = {name: TASK.learner(Job(), engine, weights, data, rng) for name, data in people.items()}
    return folder, replace(artifact, weights=weights), learners


def test_every_tested_drive_is_later_than_every_trained_one_and_the_baseline_is_their_mean_speed(trained):
    parts = [one.data.parts for one in trained[2].values()]
    assert max(one.train["depart_s"].max() for one in parts) < min(
        one.test["depart_s"].min() for one in parts
    )
    usual = trained[2]["usual"].data
    assert usual.baselines(usual.parts.test)["average_speed"] == pytest.approx(305, rel=0.03)


@pytest.mark.parametrize("person", PACES)
def test_a_device_answers_with_the_hours_traffic_and_the_drivers_pace(trained, person):
    own = trained[2][person]
    predict = own.predictor(own.personalize(trained[1].weights))
    for hour, seconds in SECONDS.items():
        answer = own.data.answer(predict, {"route": AVENUE, "depart": f"2026-06-02T{hour:02}:00"}, None)
        assert (answer["seconds"], answer["length_m"]) == pytest.approx(
            (seconds * PACES[person], 2000), rel=0.06
        )
    turned = [{"lat": one["lon"], "lon": one["lat"]} for one in AVENUE]
    with pytest.raises(InputError, match="swapped"):
        own.data.answer(predict, {"route": turned}, None)


def test_own_weights_are_not_judged_on_the_drives_that_they_were_fitted_to(trained):
    own, weights = trained[2]["slow"], trained[1].weights
    newest_s = own.data.parts.train["seconds"][-4:]
    before = own.score(own.personalize(weights)).error
    newest_s += 100
    after = own.score(own.personalize(weights)).error
    newest_s -= 100
    assert (before, after) == pytest.approx((0, 100), abs=15)


def test_a_vote_reads_nothing_of_other_peoples_drives(trained):
    folder, artifact, _ = trained
    settings = TravelTimeData(
        paths=(str(folder / "drives.csv"),), graph=str(folder / "town.osm"), drives="all"
    )
    dataset, votes = TASK.read(settings), []
    for averages in (dataset.public, replace(dataset.public, pace=2 * dataset.public.pace)):
        data = TASK.prepare(
            dataset.people["slow"], Context(Job(), artifact.manifest, settings, averages, True)
        )
        own = TASK.learner(Job(), Engine(artifact), artifact.weights, data, np.random.default_rng(0))
        votes.append(own.vote(artifact.weights, 0 * artifact.weights))
    assert votes[0] == votes[1]
    assert dataset.districts.keys() == PACES.keys()


def test_the_planner_drives_at_the_speeds_that_the_fleet_learned(trained):
    folder, artifact, _ = trained
    save_artifact(artifact, folder / "artifact")
    speeds(folder / "town.osm", folder / "artifact", folder / "speeds.csv")
    settings = TripSettings(
        osm=str(folder / "town.osm"),
        timezone="Europe/Berlin",
        traffic=TrafficSettings(speeds=str(folder / "speeds.csv")),
        streets=StreetSettings(parking_s=0),
    )
    for hour, seconds in SECONDS.items():
        planned = ask(settings, (4, 0), (4, 8), f"{TUESDAY}{hour:02}:00", ("car",)).options[0]
        assert planned.duration_s == pytest.approx(seconds, rel=0.2)  # the map's own speed gives 120


def test_the_map_tells_swapped_coordinates(tmp_path):
    path = write_csv(tmp_path / "a.csv", drives(swapped=True)[:600], "time,lat,lon,driver")
    with pytest.raises(InputError, match="swapped"):
        TASK.read(TravelTimeData(paths=(str(path),), graph=str(write_town(tmp_path)), drives="all"))


def test_without_a_map_a_drive_leaves_out_its_walks_and_keeps_its_jam(tmp_path):
    write_plt(tmp_path, "000", "a", northward((200, 1.3), (100, 10), (200, 1), (100, 10), (200, 1.3)))
    write_plt(tmp_path, "000", "b", northward((900, 4), start=START + 9000))
    dataset = TASK.read(TravelTimeData(paths=(str(tmp_path),)))
    found = dataset.people["000"]
    assert "keeps them: 1" in " ".join(dataset.notes)
    assert [*found.seconds, *found.length_m] == pytest.approx([400, 2200], rel=0.03)


def test_areas_share_each_point_out_and_weekends_are_told_apart():
    assert areas_of(np.random.default_rng(0).uniform(-80, 80, (50, 2)), 2000).sum(axis=1) == pytest.approx(1)
    assert hours_of(MONDAY + 3600 * np.array([8, 4 * 24 + 23, 5 * 24, 6 * 24 + 9])).tolist() == [
        8,
        23,
        24,
        33,
    ]
