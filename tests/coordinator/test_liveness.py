"""What must neither stop a job nor exhaust the coordinator: strict owners, hostile members, odd terms."""

import contextlib

import pytest

from coordinator.rounds.events import RoundClosed, TrialClosed
from coordinator.rounds.run import JobRun
from edge_agent.privacy.policy import Policy
from fleet_core.errors import InputError, ProtocolError
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol import messages as m
from fleet_core.protocol.link import Link
from fleet_core.secure_sum.member import Member
from tests.federation import Federation, job_with, line_artifact, overhear

PRIVATE = ("privacy.mode=private", "rounds=4")


def rewrite(federation, change, name="d00"):
    """`change` gives the messages that the coordinator gets in place of each of this device's."""
    fleet = federation.coordinator.machine
    receive = fleet.receive
    fleet.receive = lambda peer, message, now: [
        sent for one in (change(message) if peer == name else [message]) for sent in receive(peer, one, now)
    ]


def contributors(federation):
    return [closed.contributors for closed in federation.finish().of(RoundClosed)]


def strict(least):
    return lambda number: Policy(least_cohort=3 if number else least)


def test_a_device_that_wants_a_larger_cohort_than_there_is_sits_out_alone():
    federation = Federation(job_with(*PRIVATE), 6, strict(10))
    assert contributors(federation) == [5] * 4


def test_a_device_cannot_stop_a_job_by_raising_the_quorum_and_falling_silent():
    federation = Federation(job_with(*PRIVATE), 6, strict(6))
    rewrite(federation, lambda one: [] if isinstance(one, m.Upload) else [one])
    assert contributors(federation) == [0, 5, 5, 5]


def test_a_strict_device_is_seated_where_its_policy_can_be_met():
    assert contributors(Federation(job_with(*PRIVATE), 6, strict(6))) == [6] * 4


@pytest.mark.parametrize("devices", [10, 15])
def test_a_fleet_of_strict_owners_still_promotes(devices):
    job = job_with("rounds=2", "privacy.cohort=5")
    federation = Federation(job, devices, lambda _: Policy(least_cohort=5))
    heard = overhear(federation)
    assert [trial.promoted for trial in federation.finish().of(TrialClosed)] == [True]
    assert any(isinstance(one, m.Ballot) for _, one in heard) == (devices < 15)


def test_an_unusable_key_never_reaches_the_other_members():
    federation = Federation(job_with(*PRIVATE), 6)

    def spoil(one):
        if not isinstance(one, m.Volunteer):
            return [one]
        member = federation.devices["d00"].participants[1]._seats[one.trial].member
        member.keys = m.Keys(bytes(32))
        return [m.Volunteer(1, member.keys, one.trial)]

    rewrite(federation, spoil)
    assert contributors(federation) == [5] * 4


def test_a_device_cannot_sit_twice_in_a_round_whose_budget_it_has_spent():
    run = JobRun(1, job_with("privacy.mode=private", "rounds=1"), line_artifact(), lambda _: None)

    def tell(names, message, now):
        for name in names:
            with contextlib.suppress(ProtocolError):
                run.receive(name, message, now)
        run.tick(now)

    volunteer = m.Volunteer(1, Member().keys)
    tell("abcde", m.Accept(1, True, None, None, 3), 0)
    tell("abcde", m.Ready(1), 0)
    for name, message in [("a", m.Ready(1)), ("a", volunteer)]:
        with contextlib.suppress(ProtocolError):
            run.receive(name, message, 0)
    tell("bc", volunteer, 0)
    run.tick(61)
    tell("ade", volunteer, 61)
    assert run.cohorts.issued == 1


def test_uploads_of_a_wrong_size_are_counted_under_one_reason():
    federation = Federation(job_with("rounds=2"), 4)
    rewrite(
        federation,
        lambda one: [
            m.Upload(1, one.cohort, bytes(one.cohort), one.tallies) if isinstance(one, m.Upload) else one
        ],
    )
    assert federation.finish().coordinator.dropped.keys() == {"malformed message"}


def test_the_artifact_is_sent_once_in_a_conversation():
    federation = Federation(job_with(), 1)
    run, ask = federation.run, m.Accept(1, False, None, None, 3)
    for _ in range(2):
        run.connected("d00")
        assert run.receive("d00", ask, 0.0)
        run.receive("d00", m.Decline(1, "no"), 0.0)
        with pytest.raises(ProtocolError):
            run.receive("d00", ask, 0.0)


def test_a_peer_that_asks_faster_than_it_reads_is_given_up(monkeypatch):
    monkeypatch.setattr("fleet_core.protocol.link.MAX_QUEUED", 10)
    near, far = Link(100, persistent=False), Link(100, persistent=True)
    for sender, recipient in [(far, near), (near, far)] * 2:
        for frame in sender.frames(0.0):
            recipient.receive(frame, 0.0)
    for _ in range(10):
        near.send(b"model")
    assert not near.stalled(0.0)
    near.send(b"model")
    assert near.stalled(0.0)


def test_a_batch_of_countless_messages_is_not_even_decoded():
    federation = Federation(job_with(), 1)
    federation.run_until(lambda: federation.run.holdings)
    tick, flood = federation.devices["d00"].tick, [[(COORDINATOR, m.Ready(9))] * 20_000]
    federation.devices["d00"].tick = lambda now: flood.pop() if flood else tick(now)
    federation.run_until(lambda: federation.now > 3)
    assert federation.coordinator.dropped == {"malformed message": 1}


@pytest.mark.parametrize("setting", ["privacy.delta=1e-12", "rounds=10000"])
def test_a_budget_too_thin_for_its_rounds_is_refused_at_the_start(setting):
    with pytest.raises(InputError, match=r"Raise privacy\.epsilon"):
        Federation(job_with("privacy.epsilon=0.01", setting), 3)


def test_a_subjects_ticket_cannot_understate_its_cost():
    job = job_with(*PRIVATE, "privacy.unit=subject")
    federation = Federation(job, 3)
    federation.run.pacing.clip /= 100
    assert contributors(federation) == [0] * 4
