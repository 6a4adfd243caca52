from dataclasses import replace

import numpy as np
import pytest

from edge_agent.tasks.map_matching.folder import read_study
from edge_agent.tasks.map_matching.matcher import Matcher, Model, feature_map
from edge_agent.tasks.map_matching.records import Reader
from edge_agent.tasks.map_matching.scoring import score
from edge_agent.tasks.map_matching.slots import pieces, trip_input
from edge_agent.tasks.map_matching.training import Schedule, both_inputs, train_unsplit
from edge_agent.tasks.map_matching.trips import Trace, in_part
from edge_agent.training.engine import Engine
from fleet_core.map_matching import OPTIONS, SLOTS
from model_export.catalog import build_artifact
from wayside.report.tasks.map_matching_parts import route_findings
from wayside.simulation.cellular.comparison import OURS, Comparison
from wayside.simulation.cellular.population import Population, write_population


@pytest.fixture(scope="module")
def study(streets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_population(streets, folder, Population(dual_sim=20, single_sim=4, trips=2))
    reader = Reader(streets)
    study = read_study(reader, folder)
    assert not reader.notes
    return study


@pytest.fixture(scope="module")
def parts():
    return Model(build_artifact(OURS, part="encoder"), build_artifact(OURS, part="step"))


@pytest.fixture(scope="module")
def trained(streets, study, parts):
    whole, losses = build_artifact(OURS, part="whole"), []
    trips, schedule = in_part(study.trips, "train"), Schedule(rounds=3, passes=3)
    model = train_unsplit(
        streets, whole, parts, trips, schedule, on_round=lambda loss, _: losses.append(loss)
    )
    return whole, model, losses


def test_generated_files_hold_the_people_asked_for(streets, study):
    cards = [tuple(trip.traces) for trip in study.trips]
    assert {held: cards.count(held) for held in cards} == {
        ("A", "B"): 40,
        ("B", "C"): 40,
        ("A",): 8,
        ("B",): 8,
        ("C",): 8,
    }
    assert study.simulated and all(streets.is_connected(trip.truth.edges) for trip in study.trips)
    people = [
        {trip.person for trip in in_part(study.trips, part)} for part in ("train", "validation", "test")
    ]
    assert all(people) and sum(map(len, people)) == len(set.union(*people)) == 52


def test_training_lowers_the_loss_and_routes_are_connected(streets, study, trained, tmp_path):
    _, model, losses = trained
    model.save(tmp_path)
    matcher, tests = Matcher(streets, Model.load(tmp_path)), in_part(study.trips, "test")
    scores = score(streets, matcher, tests)
    assert losses[-1] < losses[0] and scores.metrics()["f1"] > 0.5
    assert all(map(streets.is_connected, scores.routes))
    assert np.array_equal(matcher(replace(tests[0], route=None)), scores.routes[0])
    findings = route_findings(streets, tests, scores, {}, simulated=True)
    assert len([chart for chart in findings.charts if chart]) == 3
    assert not route_findings(streets, tests, scores, {}, simulated=False).charts


def test_the_serving_step_scores_a_route_as_the_trained_graph_does(streets, study, parts, trained):
    whole = trained[0]
    weights = whole.weights + np.random.default_rng(0).normal(0, 0.1, len(whole.weights)).astype(np.float32)
    model, trip = parts.trained(whole.manifest, weights), study.trips[0]
    matcher = Matcher(streets, model)
    total = sum(matcher.encode(trip, operator) for operator in trip.traces)
    lesson = matcher.guide.lessons(total[None], [trip.truth.edges])
    expected = Engine(whole).predict(weights, lesson | {"slots": both_inputs(trip)[None]})[0]
    step, state = Engine(model.decoder), np.zeros((1, *model.decoder.manifest.inputs[-1].shape), np.float32)
    padded = np.concatenate([total, np.zeros_like(total[:1])])
    assert (lesson["choice"][0, :4] >= 0).all()
    for row in range(4):
        ports = {name: array[:, row] for name, array in lesson.items()}
        said = step.predict(
            model.decoder.weights, ports | {"evidence": padded[ports["ahead"]], "state": state}
        )
        assert said[0, :OPTIONS] == pytest.approx(expected[row], abs=1e-2)
        state = said[:, OPTIONS:]


def test_an_operator_that_saw_nothing_adds_nothing(streets, study, trained):
    matcher, trip = Matcher(streets, trained[1]), study.trips[0]
    assert not matcher.encode(trip, "nobody").any() and matcher.encode(trip, next(iter(trip.traces))).any()
    assert not len(matcher.decode(matcher.encode(trip, "nobody")))


def test_a_long_trip_is_encoded_in_windows_and_cut_for_training(streets, study, trained):
    trip = study.trips[0].seen_by("A", "B")
    slow = {
        name: Trace(trip.start_s + 15 * (t.time_s - trip.start_s), t.xy) for name, t in trip.traces.items()
    }
    trip = replace(trip, end_s=trip.start_s + 15 * (trip.end_s - trip.start_s), traces=slow)
    slots = trip_input(trip, "B")
    assert len(slots) > SLOTS and np.array_equal(feature_map(lambda windows: windows, slots), slots)
    assert {len(trip_input(piece, "B")) for piece in pieces(trip)} == {SLOTS}
    assert len(edges := Matcher(streets, trained[1])(trip)) and streets.is_connected(edges)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["hmm", "hmm_pooled", "seq2seq", "deepmm", "horizontal", "vertical", "untrained"]
)
def test_every_baseline_finds_part_of_the_route(streets, study, name):
    scores = Comparison(streets, study).run(name)
    assert scores.metrics()["f1"] > 0.1 and all(map(streets.is_connected, scores.routes))
