import numpy as np
import pytest

from coordinator.rounds.events import TrialClosed
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.encoder import Integers
from fleet_core.protocol import messages as m
from tests.federation import Federation, job_with, overhear

FLEETS = [3, 4, 8, 9, 13]


def started(devices, **options):
    federation = Federation(job_with("rounds=4", "promotion.every=2"), devices, **options)
    federation.run_until(lambda: all(device.participants for device in federation.devices.values()))
    return federation


def lie(federation, vote, name="d00"):
    """A device sends this vote whatever it measures, or with None does not vote at all."""
    participant = federation.devices[name].participants[1]
    if vote is None:
        participant._offer_vote = lambda *_: []
    else:
        empty = np.zeros(0, np.int32)
        participant.encoder.vote = lambda _, terms: Integers(empty, np.full(terms.tallies, vote, np.int32))


def spoil_after(federation, rounds):
    federation.run_until(lambda: federation.run.round >= rounds and federation.of(TrialClosed))
    federation.run.versions.weights += 0.5


@pytest.mark.parametrize("devices", FLEETS)
@pytest.mark.parametrize("vote", [-(10**8), -256, -1200, None])
def test_one_device_cannot_veto_a_better_model(devices, vote):
    federation = started(devices)
    lie(federation, vote)
    assert [trial.promoted for trial in federation.finish().of(TrialClosed)] == [True, True]


@pytest.mark.parametrize("devices", FLEETS)
def test_one_device_cannot_force_a_worse_model(devices):
    federation = started(devices)
    lie(federation, 10**8)
    spoil_after(federation, 2)
    assert [trial.promoted for trial in federation.finish().of(TrialClosed)] == [True, False]
    assert {device.participants[1].served.number for device in federation.devices.values()} == {2}
    assert federation.run.round == 4  # training went on


def test_liars_in_most_groups_cannot_veto_with_impossible_votes():
    federation = started(20)
    federation.run_until(lambda: federation.of(TrialClosed))
    for group in federation.run.promotions.electorate.groups[:3]:
        lie(federation, -(10**8), group[0])
    assert [trial.promoted for trial in federation.finish().of(TrialClosed)] == [True, True]


def test_a_fleet_of_nine_votes_in_the_same_secret_groups_each_time():
    federation = started(9)
    heard = overhear(federation)
    federation.finish()
    assert not any(isinstance(message, m.Ballot) for _, message in heard)
    votes = [(peer, one.cohort) for peer, one in heard if isinstance(one, m.Upload) and not one.vector]
    groups = [frozenset(peer for peer, own in votes if own == cohort) for cohort in {own for _, own in votes}]
    assert (len(groups), len(set(groups)), {len(group) for group in groups}) == (6, 3, {3})


def test_a_device_keeps_its_model_when_a_worse_one_is_promoted_over_its_head():
    federation = started(5)
    spoil_after(federation, 2)
    federation.turn()
    honest, *others = (device.participants[1] for device in federation.devices.values())
    good = honest.served.weights
    for other in others:
        other.learner.vote = lambda *_: [1.0, 1.0]
    assert federation.finish().run.versions.served_number == 4
    np.testing.assert_array_equal(honest.served.weights, good)


def test_an_owner_can_forbid_open_ballots():
    federation = started(5, policy=lambda number: Policy(open_ballots=number > 0))
    heard = overhear(federation)
    federation.finish()
    assert {one.tallies for peer, one in heard if peer == "d00" and isinstance(one, m.Ballot)} == {()}
    assert federation.run.versions.served_number == 4
