"""The task `mode`: features, segmenting, who teaches, and answers on the device."""

from dataclasses import replace

import numpy as np
import pytest

from edge_agent.intake.traces.trace import MODES
from edge_agent.tasks.definition import Context
from edge_agent.tasks.mode import MOST_FOUND, TASK, ModeData
from edge_agent.tasks.mode.features import features_of, plane
from edge_agent.tasks.mode.habits import own_mix
from edge_agent.tasks.mode.profiles import USUAL_MIX, judged
from edge_agent.tasks.mode.segments import changes
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from model_export.catalog import build_artifact
from tests.edge_agent.traces.files import START, northward, write_plt
from wayside.report.tasks.mode import macro_f1

BUS = [(15, 5), (30, 10), (10, 5), (30, 0)] * 9 + [(30, 8)]


def measured(rows):
    rows = np.array(rows)
    return features_of(rows[:, 0], plane(rows[:, 0], rows[:, 1:]))


@pytest.mark.parametrize("every", [1, 5, 30])
def test_speed_length_and_stops_hold_at_any_rate(every):
    found = measured(northward((300, 10), (120, 0), (300, 10), every=every))
    assert np.exp([found.top_speed, found.length]) == pytest.approx([10, 6000], rel=0.01)
    assert (found.stop_share, np.exp(found.stops_per_km) - 0.3) == pytest.approx((1 / 6, 1 / 6), abs=0.01)


def test_the_starting_point_names_plain_cases_untrained():
    rides = [
        [(600, 1.3)],
        [(400, 4), (20, 0), (300, 3.5)],
        BUS,
        [(200, 9), (200, 16), (40, 0), (200, 12)] * 2,
    ]
    underground = [row for row in northward((900, 12)) if not 20 < row[0] - START < 880]
    features = [*(measured(northward(*ride)) for ride in rides), measured(underground)]
    assert judged(np.array(features))["votes"].sum(axis=1).argmax(axis=1).tolist() == [0, 1, 2, 3, 4]


def test_a_trip_is_cut_where_walking_ends_and_not_at_the_buses_stops():
    rows = np.array(northward((300, 1.3), *BUS, (240, 1.3)))
    assert rows[changes(rows[:, 0], rows[:, 1:]), 0] - START == pytest.approx([300, 1095], abs=10)


def test_a_persons_own_mix_leans_to_what_they_do_and_is_neutral_without_evidence():
    assert own_mix(np.tile(USUAL_MIX, (50, 1))) == pytest.approx(np.zeros(5), abs=1e-9)
    assert own_mix(np.tile([0.01, 0.01, 0.3, 0.67, 0.01], (50, 1))).argmax() == MODES.index("car")


def test_macro_f1_by_hand():
    assert macro_f1(np.array([[3, 1, 0], [2, 2, 0], [0, 0, 0]])) == pytest.approx((6 / 9 + 4 / 7) / 2)


@pytest.fixture(scope="module")
def person(tmp_path_factory):
    """Labels as a car, on five days, what moves like a bus. Returns their records, and a maker of learners."""
    folder, days = tmp_path_factory.mktemp("mode"), range(0, 5 * 86_400, 86_400)
    for day in days:
        write_plt(
            folder, "000", str(day), northward(*BUS, start=START + day), [(d, d + 800, "car") for d in days]
        )
    settings = ModeData(paths=(str(folder),))
    artifact = build_artifact("default", task="mode", **TASK.model_options(settings, None))

    def learner(travels, testing):
        data = TASK.prepare(travels, Context(Job(), artifact.manifest, settings, None, testing))
        return TASK.learner(Job(), Engine(artifact), artifact.weights, data, np.random.default_rng(0))

    return TASK.read(settings).people["000"], learner, artifact.weights


def test_a_tested_persons_labels_reach_no_update_no_vote_and_no_prediction(person):
    travels, learner, start = person
    tested = learner(travels, testing=True)
    assert not tested.update(start, 0).any()
    assert tested.vote(start + 1, start) == [0, 0]
    relabelled = replace(travels.labelled, labelled_s=np.roll(travels.labelled.labelled_s, 1, axis=1))
    other = learner(replace(travels, labelled=relabelled), testing=True)
    said = [one.data.predictions(one.predictor(one.train_alone(start))) for one in (tested, other)]
    assert said[0]["p_car"].tolist() == said[1]["p_car"].tolist()
    assert (said[0]["mode"][0], said[1]["mode"][0]) == ("car", "train")


def test_a_trip_labelled_long_ago_is_still_scored_by_time_and_has_a_district(person, tmp_path):
    _, learner, start = person
    rows = northward((600, 1.3))
    for day in range(1, MOST_FOUND + 2):
        rows += northward((100, 10), every=20, start=START + day * 86_400)
    write_plt(tmp_path, "000", "a", rows, [(0, 600, "walk")])
    dataset = TASK.read(ModeData(paths=(str(tmp_path),)))
    tested = learner(dataset.people["000"], testing=True)
    shown = tested.data.disclose(tested.predictor(start), start)
    assert (shown.right_s, shown.labelled_s) == (600, 600)
    assert list(dataset.districts) == ["000"]


def test_labels_teach_and_so_do_unlabelled_trips(person):
    travels, learner, start = person
    own = learner(travels, testing=False)
    assert own.score(start + own.update(start, 0)).error < 0.7 * own.score(start).error
    found = replace(travels.found, labelled_s=0 * travels.found.labelled_s)
    unlabelled = learner(replace(travels, labelled=travels.labelled[:0], found=found), testing=False)
    change = 5 * unlabelled.update(start, 0)
    lesson = unlabelled.data.lessons(unlabelled.predictor(start))

    def loss(weights):
        logits = unlabelled.engine.predict(weights, lesson)
        return -(lesson["mode"] * (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))).sum()

    assert loss(start + change) < loss(start)


def test_the_device_names_a_trace_and_heeds_the_persons_own_labels(person):
    travels, learner, start = person
    own = learner(travels, testing=False)

    def ask(rows):
        points = [{"time": t, "lat": lat, "lon": lon} for t, lat, lon in rows]
        return own.data.answer(own.predictor(start), {"points": points}, own.engine.manifest)["segments"]

    elsewhere = ask(northward((300, 1.3), *BUS, origin=(39.0, 116.0)))
    assert (elsewhere[0]["mode"], elsewhere[0]["start"], len(elsewhere)) == ("walk", "2008-10-23T10:00:00", 2)
    (usual,) = ask(northward(*BUS, start=START + 9 * 86_400))
    assert usual["probabilities"]["car"] > 1.5 * elsewhere[1]["probabilities"]["car"]
    assert len(own.data.answer(own.predictor(start), {}, own.engine.manifest)["segments"]) == 5
    assert ask(northward((20, 1))) == []
    for points in (
        [[39.9, 116.3]] * 3,
        [{"lat": 1, "lon": 2}] * 3,
        [{"lat": 116, "lon": 39, "time": START}] * 3,
    ):
        with pytest.raises(InputError, match="give"):
            own.data.answer(own.predictor(start), {"points": points}, own.engine.manifest)
