"""Hostile devices in a whole federation in memory, with real keys, masks and training."""

import pytest

from coordinator.rounds.events import RoundClosed, TrialClosed
from tests.federation import Federation, job_with
from wayside.simulation.faults.coalition import Coalition
from wayside.simulation.faults.saboteur import Saboteur
from wayside.simulation.faults.settings import Faults


def attacked(devices, hostile, *overrides, **faults):
    federation, coalition = Federation(job_with(*overrides), devices), Coalition(Faults(**faults))
    for name in list(federation.devices)[:hostile]:
        federation.endpoints[name].machine = Saboteur(federation.devices[name], coalition, seed=0)
    return federation.finish()


@pytest.mark.parametrize(
    ("attack", "words"),
    [
        ("nan", "norm bound"),
        ("scale", "norm bound"),
        ("garbage", "norm bound"),
        ("false-shares", "false shares"),
    ],
)
def test_one_hostile_device_of_twelve_is_named_and_the_model_is_learned(attack, words):
    federation = attacked(12, 1, "rounds=12", attack=attack)
    assert list(federation.run.referee.quarantined) == ["d00"]
    assert words in federation.run.referee.quarantined["d00"]
    assert federation.miss() < 0.25


@pytest.mark.parametrize("attack", ["nan", "garbage", "collude-fill"])
def test_undefended_the_same_attacks_spoil_the_model(attack):
    assert attacked(8, 2, "trust.screen=false", attack=attack).miss() > 0.6


@pytest.mark.parametrize("attack", ["flip", "collude", "collude-fill", "alie"])
def test_attacks_within_the_bound_pass_the_norm_check(attack):
    rounds = attacked(4, 1, "rounds=4", attack=attack).of(RoundClosed)
    assert [closed.rejected for closed in rounds] == [0] * 4


@pytest.mark.parametrize(
    ("attack", "contributors"), [("drop-shares", 14), ("drop-upload", 14), ("drop-reveal", 15)]
)
@pytest.mark.parametrize("silent", [False, True])
def test_a_dropout_at_each_step_leaves_the_survivors_sum(attack, contributors, silent):
    federation = attacked(15, 1, "rounds=3", "timing.linger_s=100", attack=attack, silent=silent)
    assert [closed.contributors for closed in federation.of(RoundClosed)] == [contributors] * 3
    assert (federation.now >= federation.run.job.timing.answer_s) == silent
    scores = federation.run.referee.scores
    assert min(scores, key=scores.get) == "d00"


@pytest.mark.parametrize(("hostile", "promoted"), [(1, True), (5, False)])
def test_a_veto_takes_most_of_the_voters(hostile, promoted):
    (trial,) = attacked(6, hostile, "rounds=3", attack="votes").of(TrialClosed)
    assert trial.promoted == promoted


def test_in_private_mode_a_nan_device_does_not_stall_the_job():
    federation = attacked(16, 1, "privacy.mode=private", "privacy.epsilon=inf", "rounds=8", attack="nan")
    assert federation.of(RoundClosed)[-1].contributors == 12
    assert not federation.run.referee.quarantined
