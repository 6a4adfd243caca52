import itertools
from dataclasses import replace

import numpy as np
import pytest

from coordinator.aggregation.sums import Outcome
from coordinator.trust.failures import BLAMELESS, PRIOR, STRIKE_RATES, Results, Verdict, blame
from coordinator.trust.referee import Referee
from fleet_core.errors import InputError
from tests.coordinator.trust.fleet import Fleet, cohort_sum, coordinated, copies, filling, flipped, too_large

NOBODY = frozenset()


@pytest.mark.parametrize("attack", [too_large, coordinated, filling, flipped, copies])
def test_a_hostile_fifth_is_quarantined_and_then_goes_unheard(attack):
    fleet = Fleet(100, hostile=20, attack=attack).play(20)
    named = fleet.referee.quarantined.keys()
    assert len(named & fleet.hostile) >= 18
    assert len(named - fleet.hostile) <= 1
    assert not fleet.heard & named
    assert len(fleet.heard - fleet.hostile) >= 60


@pytest.mark.parametrize("devices", [3, 5, 8, 12, 24, 100])
def test_nobody_is_quarantined_in_an_honest_fleet(devices):
    fleet = Fleet(devices).play(25)
    assert not fleet.ever
    assert len(fleet.heard) >= 0.9 * devices


def test_an_honest_district_with_unusual_traffic_is_left_alone():
    fleet = Fleet(100)
    fleet.bents[:15] = 0.65 * fleet.sideways
    assert not fleet.play(25).ever


def test_the_larger_camp_is_not_believed_for_being_larger():
    fleet = Fleet(100, hostile=20, attack=filling)
    for _ in range(8):
        fleet.play(1)
        tainted = sum(
            weight
            for cohort, weight in zip(fleet.cohorts, fleet.weights, strict=True)
            if fleet.hostile & set(cohort)
        )
        assert tainted <= 0.1 * sum(fleet.weights)
    assert fleet.heard


def test_a_device_that_strikes_now_and_then_is_found():
    def sometimes(fleet, name, accomplices):
        return fleet.honest[name] * (20 if fleet.round % 3 == 0 else 1)

    fleet = Fleet(24, hostile=1, attack=sometimes).play(24)
    assert fleet.ever == fleet.hostile


@pytest.mark.parametrize(("attack", "words"), [(too_large, "past the norm bound"), (copies, "the same way")])
def test_a_device_that_mends_is_let_back_and_the_others_are_not(attack, words):
    fleet = Fleet(60, hostile=8, attack=attack).play(14)
    assert words in fleet.referee.quarantined["d00000"]
    assert fleet.referee.scores["d00000"] == 0
    fleet.hostile.remove("d00000")
    fleet.play(30)
    assert fleet.referee.quarantined.keys() == fleet.hostile
    assert fleet.referee.scores["d00000"] > 0.9


def test_probation_grows_rarer_for_a_device_that_never_mends():
    fleet = Fleet(12, hostile=1, attack=too_large).play(10)
    seated = [fleet.round for _ in range(70) if any("d00000" in cohort for cohort in fleet.play(1).cohorts)]
    assert 2 <= len(seated) <= 4
    assert np.all(np.diff(seated, 2) > 0)


def test_one_cohort_of_three_convicts_nobody():
    fleet = Fleet(3, hostile=1, attack=too_large).play(30)
    assert not fleet.ever
    assert not fleet.heard


@pytest.mark.parametrize("devices", [4, 5, 7])
@pytest.mark.parametrize("culprit", [0, 3])
def test_one_larger_cohort_rests_its_members_in_turn_until_it_works(devices, culprit):
    fleet = Fleet(devices, attack=too_large)
    fleet.hostile = {fleet.names[culprit]}
    useful = sum(bool(fleet.play(1).heard) for _ in range(30))
    assert useful >= 20
    assert fleet.ever <= fleet.hostile


def test_a_fault_that_strikes_every_cohort_convicts_nobody():
    assert not Fleet(24, hostile=24, attack=too_large).play(20).ever


def test_flaky_links_and_outages_quarantine_nobody():
    fleet = Fleet(40)
    fleet.silent = lambda name: fleet.rng.random() < 0.3
    fleet.play(25)
    fleet.silent = lambda name: True
    fleet.play(20)
    assert not fleet.ever
    assert min(fleet.referee.scores.values()) > 0.5


def test_devices_that_always_drop_out_sit_apart_and_are_then_rested():
    fleet = Fleet(40, hostile=8)
    fleet.silent = fleet.hostile.__contains__
    fleet.play(5)
    assert max(len(fleet.hostile.intersection(cohort)) for cohort in fleet.cohorts) == 1
    assert fleet.referee.scores["d00000"] < 0.8 < fleet.referee.scores["d00039"]
    assert fleet.play(10).referee.quarantined.keys() == fleet.hostile
    assert "fell silent" in fleet.referee.quarantined["d00000"]


def test_liars_cannot_frame_the_members_that_they_sit_with():
    fleet = Fleet(40, hostile=8)
    for _ in range(20):
        outcomes = [
            replace(one, sum=None, suspects=frozenset(one.members) - fleet.hostile)
            if fleet.hostile & set(one.members)
            else one
            for one in fleet.outcomes()
        ]
        fleet.referee.judge(outcomes)
    assert fleet.referee.quarantined.keys() <= fleet.hostile


def test_heavy_noise_flags_nobody_honest():
    fleet = Fleet(40, "privacy.epsilon=1", noise=60.0)
    fleet.silent = lambda name: fleet.rng.random() < 0.1
    assert not fleet.play(25).ever
    assert min(fleet.referee.scores.values()) > 0.75


def test_a_late_sum_is_screened_against_its_own_round():
    fleet = Fleet(40).play(2)
    *on_time, late, false = fleet.outcomes()
    false = replace(false, sum=replace(false.sum, mean=-0.9 * fleet.signal))
    fleet.referee.judge(on_time)
    stale = replace(late, sum=replace(late.sum, staleness=3.0))
    *fresh, of_stale, of_false = fleet.referee.judge([*fleet.outcomes(), stale, false])
    assert of_stale == pytest.approx(np.median(fresh) / 2, rel=0.2)
    assert of_false == 0


def test_the_threshold_widens_for_a_fleet_whose_cohorts_honestly_differ():
    fleet = Fleet(100)
    fleet.bents = np.outer(fleet.rng.choice([-0.65, 0.65], 100), fleet.sideways).astype(np.float32)
    rejected = [fleet.play(1).weights.count(0) for _ in range(50)]
    assert sum(rejected[-15:]) < sum(rejected[:15]) / 2
    assert not fleet.referee.quarantined


def test_a_false_vote_lowers_its_groups_scores_and_convicts_nobody():
    fleet = Fleet(12).play(2)
    groups = [tuple(fleet.names[start::3]) for start in range(3)]
    for _ in range(10):
        fleet.referee.hear_votes(dict(zip(groups, [-1.7, 0.2, -0.3], strict=True)))
    assert [fleet.referee.scores[group[0]] < 0.8 for group in groups] == [True, False, False]
    assert not fleet.play(2).ever


def test_without_screening_every_sum_counts():
    fleet = Fleet(12, "trust.screen=false", hostile=2, attack=too_large).play(10)
    assert fleet.weights == [4, 4, 4]
    assert not fleet.ever


@pytest.mark.parametrize("mode", ["accountable", "private"])
def test_a_restored_referee_goes_on_exactly_as_the_first_would_have(mode):
    steady, restarted = (Fleet(40, f"privacy.mode={mode}", hostile=4, attack=too_large) for _ in range(2))
    for _ in range(14):
        state, restarted.referee = restarted.referee.state(), Referee(restarted.job)
        restarted.referee.restore(state)
        assert restarted.referee.quarantined == steady.referee.quarantined
        assert restarted.play(1).weights == steady.play(1).weights
    assert steady.heard


@pytest.mark.parametrize(
    "data", [b"", b"\x93\x01\x80\x80", Fleet(3).referee.state().replace(b"format\x02", b"format\x09")]
)
def test_a_damaged_or_foreign_state_is_refused(data):
    with pytest.raises(InputError, match="trust records"):
        Fleet(3).referee.restore(data)


def test_memory_stops_growing():
    fleet = Fleet(24, width=64)
    early = len(fleet.play(26).referee.state())
    assert len(fleet.play(26).referee.state()) <= 1.02 * early


def test_a_round_with_nothing_in_it_is_harmless():
    referee = Fleet(3).referee
    assert referee.judge([Outcome((), NOBODY, NOBODY, None)]) == [0]
    assert referee.judge([]) == []


def test_a_count_that_no_honest_cohort_could_give_is_rejected():
    one = replace(cohort_sum("abc", np.zeros(8)), clipped_share=40.0)
    assert Fleet(3).referee.judge([Outcome(tuple("abc"), NOBODY, NOBODY, one)]) == [0]


def test_propagation_matches_the_exact_posterior_on_a_tree():
    cohorts, failed = [[0, 1, 2], [2, 3, 4], [0, 5]], [True, True, False]
    rates, priors = [0, *STRIKE_RATES], [1 - PRIOR, *[PRIOR / len(STRIKE_RATES)] * len(STRIKE_RATES)]
    total, unsound = 0.0, np.zeros(6)
    for states in itertools.product(range(len(rates)), repeat=6):
        mass = np.prod([priors[state] for state in states])
        for cohort, fails in zip(cohorts, failed, strict=True):
            holds = (1 - BLAMELESS[1]) * np.prod([1 - rates[states[member]] for member in cohort])
            mass *= 1 - holds if fails else holds
        total, unsound = total + mass, unsound + mass * (np.array(states) > 0)
    blames = blame([Results(0, cohorts, [Verdict(int(fails)) for fails in failed], [])], {})
    assert [blames[number].chance for number in range(6)] == pytest.approx(unsound / total, abs=0.005)


@pytest.mark.slow
def test_ten_thousand_devices():
    fleet = Fleet(10_000, hostile=2000, attack=coordinated).play(12)
    named = fleet.referee.quarantined.keys()
    assert len(named & fleet.hostile) >= 1800
    assert len(named - fleet.hostile) <= 80
