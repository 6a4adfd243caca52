from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from edge_agent.tasks.choice import TASK
from edge_agent.tasks.choice.trips import trip_examples
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from fleet_core.estimation import OUTER_WEIGHT, take_apart
from tests.commuters import TRUTH, Commuters, artifact_for, examples_of, settings_with
from wayside.simulation.exporting import export_for_people
from wayside.simulation.settings import load_simulation


def learner_on(data, artifact):
    return TASK.learner(
        settings_with().job(), Engine(artifact), artifact.weights, data, np.random.default_rng(0)
    )


def true_weights():
    weights = artifact_for().weights.copy()
    weights[:4] = TRUTH
    return weights


def test_an_update_holds_the_score_and_its_statistics(tmp_path):
    person, artifact = Commuters(1, 12), artifact_for()
    (data,) = examples_of(person.write(tmp_path / "t.csv"), artifact.manifest)
    learner = learner_on(data, artifact)
    learner.personal += 1  # which must not enter it
    score, information, outer = take_apart(
        learner.update(true_weights()[: learner.shared], 0), artifact.manifest
    )
    expected = person.scores(TRUTH).sum(0)
    np.testing.assert_allclose(score, expected, atol=1e-4)
    np.testing.assert_allclose(information, person.information(TRUTH), atol=1e-3)
    np.testing.assert_allclose(outer, OUTER_WEIGHT * np.outer(expected, expected), atol=1e-4)


@pytest.mark.parametrize("detour_min", [0, 150])
def test_personalizing_finds_the_posterior_mode(tmp_path, detour_min):
    person, artifact = Commuters(1, 10, seed=3), artifact_for()
    person.time[0, person.chosen[0]] += detour_min  # where plain Newton steps overshoot
    person.design[:, :, 2] = person.time / 10
    (data,) = examples_of(person.write(tmp_path / "t.csv"), artifact.manifest)

    def loss(own):
        utility = (1 + own[5]) * (person.design @ TRUTH) + own[:3] + person.design[:, :, 2:] @ own[3:5]
        logs = log_softmax(np.where(person.offered, utility, -np.inf), axis=1)[np.arange(10), person.chosen]
        return -logs.sum() + (((own - [0, 0, 0, 0, 0, 2]) / [2, 2, 2, 3, 3, 0.5]) ** 2).sum() / 2

    fitted = learner_on(data, artifact).personalize(true_weights())
    assert fitted[:-6].tolist() == true_weights()[:-6].tolist()
    assert loss(fitted[-6:]) == pytest.approx(minimize(loss, np.zeros(6)).fun, abs=0.02)


def test_a_device_ranks_options_that_it_is_asked_about(tmp_path):
    artifact = artifact_for()
    (data,) = examples_of(Commuters(1, 3).write(tmp_path / "t.csv"), artifact.manifest)
    ask = partial(data.answer, partial(Engine(artifact).predict, true_weights()), manifest=artifact.manifest)
    options = [{"alternative": "Bus", "time": 30, "cost": 2}, {"alternative": "bike", "time": 35}]
    answer = ask({"options": options})
    assert answer["ranking"] == [1, 0]
    assert answer["probabilities"][1] == pytest.approx(1 / (1 + np.exp(-3.6 - 1.6 + 4.2 + 0.4)), abs=1e-5)
    for question, message in (
        ({}, '"options" as a list'),
        ({"options": 3}, '"options" as a list'),
        ({"options": [{"alternative": "tram"}]}, "one of 'bus', 'car', 'bike'"),
        ({"options": [{"alternative": "bus", "time": 3}]}, "option 1: give 'cost'"),
        ({"options": options, "traits": {"age": 3}}, "any of 'job'"),
    ):
        with pytest.raises(InputError, match=message):
            ask(question)


def test_a_new_traveller_gets_sensible_ranks_and_a_habit_shifts_them():
    artifact = export_for_people(load_simulation(None, ["data.preset=trips"], {"task": "choice"}), None)
    plain = dict.fromkeys(
        ("cost_fares", "wait_s", "start_wait_s", "transfers", "walk_m", "congestion_fares"), 0
    )
    options = [
        plain | {"mode": "walk", "duration_s": 5400, "walk_m": 7000},
        plain | {"mode": "transit", "duration_s": 1500, "cost_fares": 1},
        plain | {"mode": "transit", "duration_s": 1500, "cost_fares": 1, "transfers": 1, "wait_s": 300},
        plain | {"mode": "bike", "duration_s": 3600},
    ]
    for picks, expected in (([], [1, 2, 3, 0]), ([(options, 3)] * 3, [3])):
        data = trip_examples(artifact.manifest, picks)
        learner = learner_on(data, artifact)
        predict = partial(learner.engine.predict, learner.personalize(artifact.weights))
        assert (
            data.answer(predict, {"options": options}, artifact.manifest)["ranking"][: len(expected)]
            == expected
        )
        assert learner.update(artifact.weights[: learner.shared], 0).any() == bool(picks)
