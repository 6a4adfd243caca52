"""Lockstep groups through the real machines and signed links, in memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from coordinator.rounds.fleet import Fleet
from edge_agent.lockstep.enlistment import staged_objection
from edge_agent.lockstep.learner import passes_in
from edge_agent.privacy.policy import Policy
from edge_agent.training.engine import Engine
from fleet_core.artifact.staging import Call, Staging
from fleet_core.errors import InputError, ProtocolError
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.lockstep.admission import check_job
from fleet_core.lockstep.member import Silent, from_words, grid_step, to_words
from fleet_core.lockstep.messages import GroupMessage, Part, Seating
from fleet_core.protocol.endpoint import Endpoint
from tests.federation import Federation, job_with, overhear
from tests.lockstep.groups import Pieces, everywhere, seated, summing_artifact
from tests.lockstep.models import artifact_of, batches, echo, unsplit_echo, unsplit_vertical, vertical

NOISE = ("privacy.epsilon=8", "rounds=1")


def count(topic):
    """Each device adds a power of ten, so that a sum spells out its members."""
    return lambda group, number: round(float(group.meeting(topic).total(np.float32([10**number]), 1e6)[0]))


def silent(results):
    return [isinstance(result, Silent) for result in results]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from([8, 16, 32, 64]), st.integers(1, 100), st.floats(1e-3, 1e4), st.floats(-2, 2))
def test_a_sum_on_the_grid_never_wraps_around(bits, members, bound, share):
    step = grid_step(bound, bits, members)
    words, _ = to_words(np.float32([share * bound]), bound, step, bits)
    total = from_words(np.tile(words, (members, 1)).sum(0, dtype=words.dtype), step)
    assert total[0] == pytest.approx(members * np.clip(share, -1, 1) * bound, abs=members * step, rel=1e-6)


@pytest.mark.parametrize("devices", [3, 19])
def test_members_learn_the_sum_and_the_coordinator_only_noise(devices):
    federation = seated(devices)
    heard, values = overhear(federation), np.random.default_rng(0).normal(size=(devices, 4000)).astype("f4")
    totals = everywhere(federation, lambda group, n: group.meeting("t").total(values[n], bound=8))
    np.testing.assert_allclose(totals, [values.sum(0)] * devices, atol=1e-4)
    parts = [np.frombuffer(part.words, "<i4") for _, part in heard if isinstance(part, Part)]
    assert len(parts) == devices
    for seen, truth in zip([*parts, sum(parts)], [*values, values.sum(0)], strict=True):
        assert abs(np.corrcoef(seen, truth)[0, 1]) < 0.15  # nine standard errors


def test_masked_passes_match_the_unsplit_models():
    for build, apart, reference in (
        (echo, False, lambda own: unsplit_echo(own)[1]),
        (vertical, True, unsplit_vertical),
    ):
        artifact, own = artifact_of(build), batches(3)
        engine, federation = Engine(artifact), seated(3, f"lockstep.hub_apart={str(apart).lower()}")
        heard = overhear(federation, "d01")

        def work(group, number, engine=engine, artifact=artifact, own=own):
            return passes_in(group.meeting("t"), engine).gradient(artifact.weights, own[number])[1]

        np.testing.assert_allclose(everywhere(federation, work), reference(own), atol=1e-5)
    assert [len(total.words) for _, total in heard] == [
        0,
        6 * 4 * 4,
    ]  # of the gather nothing; then the gradient


def test_only_the_hub_can_open_a_gather():
    federation = seated(3)
    heard, values = overhear(federation), np.random.default_rng(0).normal(size=(3, 4000)).astype("f4")
    found = everywhere(
        federation, lambda group, n: group.meeting("t").exchange("gather", values[n], (4000,), 8)
    )
    np.testing.assert_allclose(found[0], values.sum(0), atol=1e-5)
    assert found[1:] == [None, None]
    added = sum(
        np.frombuffer(part.words, "<i4") for _, part in heard if isinstance(part, Part) and part.words
    )
    assert abs(np.corrcoef(added, values[1:].sum(0))[0, 1]) < 0.15


def test_a_topic_serves_once_and_convening_aligns():
    federation = seated(3)
    assert everywhere(federation, count("t")) == [111] * 3
    assert all(silent(everywhere(federation, count("t"))))
    for _ in range(2):
        assert everywhere(federation, lambda group, n: group.convene("t", [n, -n])[1]) == [[0, -2]] * 3


def test_a_late_member_or_an_odd_array_silences_one_sum_and_not_the_next():
    federation = seated(4, "lockstep.patience_s=7")
    began = federation.now
    assert all(silent(everywhere(federation, count("a"), names={"d00", "d01", "d03"})))
    assert 7 <= federation.now - began <= 9
    assert all(
        silent(everywhere(federation, lambda group, n: group.meeting("b").total(np.ones(2 + n // 3), 1)))
    )
    assert everywhere(federation, count("c")) == [1111] * 4


def test_the_same_members_sit_again_after_either_end_restarts():
    federation = seated(6, "lockstep.size=3")
    expected = [111] * 3 + [111000] * 3
    assert everywhere(federation, count("a")) == expected
    federation.boot(4, Policy())
    end = federation.now + 30
    federation.run_until(lambda: federation.now > end)
    assert everywhere(federation, count("b")) == expected
    keys = {identity.name: identity.public_key for identity in federation.identities}
    federation.endpoints[COORDINATOR] = Endpoint(federation.identity, keys, Fleet(federation.run))
    federation.run_until(lambda: federation.now > end + 30)
    assert everywhere(federation, count("c")) == expected


def test_a_group_does_without_a_lost_member_only_after_the_wait():
    federation = seated(4, "lockstep.regroup_s=500")
    assert everywhere(federation, count("a")) == [1111] * 4
    del federation.endpoints["d03"], federation.devices["d03"]
    federation.coordinator.expel("d03", began := federation.now)
    assert all(silent(everywhere(federation, count("b"))))
    federation.run_until(lambda: federation.now > began + 400)
    assert all(silent(everywhere(federation, count("c"))))
    federation.run_until(lambda: federation.now > began + 560)
    assert everywhere(federation, count("d")) == [111] * 3


def test_two_devices_form_no_group_and_do_not_wait_for_one():
    federation = Federation(job_with(), 2, artifact=summing_artifact())
    federation.run_until(lambda: len(federation.run.holdings) == 2)
    assert all(silent(everywhere(federation, count("t"))))
    assert federation.now < 5


def test_a_device_refuses_other_members_and_a_group_too_small():
    federation = Federation(job_with("rounds=1"), 4, artifact=summing_artifact())
    heard = overhear(federation, "d00")
    federation.finish()
    (seating,) = [message for _, message in heard if isinstance(message, Seating)]
    for size, reason in ((3, "other members"), (2, "least cohort")):
        smaller = replace(seating, group=9, names=seating.names[:size], keys=seating.keys[:size])
        with pytest.raises(ProtocolError, match=reason):
            federation.devices["d00"].receive(COORDINATOR, smaller, federation.now)


def test_a_device_may_sit_in_two_named_groups():
    federation = seated(5, 'lockstep.groups=[["d00","d01","d02"],["d04","d02","d03"]]')
    found = everywhere(federation, lambda group, n: [count("t")(one, n) for one in group.each()])
    assert found == [[111], [111], [111, 11100], [11100], [11100]]


@pytest.mark.parametrize("policy", [Policy(lockstep="never"), Policy(least_cohort=5)])
def test_an_owners_policy_keeps_its_device_out(policy):
    federation = seated(4, "privacy.cohort=5", policy=lambda number: policy if number == 3 else Policy())
    *inside, outside = everywhere(federation, count("t"))
    assert inside == [111] * 3
    assert isinstance(outside, Silent)


@pytest.mark.parametrize(
    ("overrides", "policy", "exchanges"),
    [
        ((), Policy(lockstep="always"), False),
        (("lockstep.outside_budget=true",), Policy(), False),
        (("lockstep.outside_budget=true",), Policy(lockstep="always", lifetime_epsilon=20), False),
        (("lockstep.outside_budget=true",), Policy(lockstep="always"), True),
    ],
)
def test_a_job_with_noise_exchanges_nothing_unless_both_job_and_owner_say_so(overrides, policy, exchanges):
    federation = Federation(job_with(*NOISE, *overrides), 3, lambda _: policy, artifact=summing_artifact())
    heard = overhear(federation)
    assert silent(everywhere(federation.finish(), count("t"))) == [not exchanges] * 3
    assert any(isinstance(message, GroupMessage) for _, message in heard) == exchanges


def test_a_staged_model_with_noise_is_refused_at_both_ends():
    with pytest.raises(InputError, match="epsilon does not cover"):
        check_job(job_with(*NOISE), artifact_of(echo).manifest)
    federation = Federation(job_with(*NOISE), 3, artifact=artifact_of(echo), data=Pieces)
    federation.run_until(lambda: len(federation.run.declined) == 3)
    assert "epsilon does not cover" in federation.run.declined["d00"]


def staged_job(rounds):
    return job_with(
        f"rounds={rounds}", "training.learning_rate=0.03", "compression.keep=1", "lockstep.patience_s=5"
    )


def scores(federation):
    def score(_, number):
        participant = list(federation.devices.values())[number].participants[1]
        return participant.learner.score(participant.served.weights)

    return [one.error / one.baseline_error for one in everywhere(federation, score)]


def test_rounds_in_lockstep_learn_what_no_device_can_alone():
    federation = Federation(staged_job(6), 3, artifact=artifact_of(echo), data=Pieces).finish()
    assert max(scores(federation)) < 0.5
    assert [device.groups[1].usage.silences for device in federation.devices.values()] == [0] * 3
    federation.tamper = lambda *_: []
    assert min(scores(federation)) > 0.9


def test_a_member_killed_in_mid_step_costs_no_step_and_repeats_none(monkeypatch):
    federation = Federation(staged_job(2), 3, artifact=artifact_of(echo), data=Pieces)
    federation.run_until(lambda: 1 in federation.devices["d00"].participants)
    learner, taken = federation.devices["d00"].participants[1].learner, []
    train = learner.train
    monkeypatch.setattr(
        learner, "train", lambda state, *a, **k: (train(state, *a, **k), taken.append(state.steps))
    )
    usage = federation.devices["d00"].groups[1].usage
    federation.run_until(lambda: usage.round_trips >= 1 + 3 * 4 + 2)  # between the fourth step's two passes
    federation.boot(2, Policy())
    federation.finish()
    assert usage.silences
    assert set(taken) == {10}
    assert usage.round_trips > 15 + 10 * 4  # it trained in step again


@pytest.mark.parametrize(
    ("hub", "consent", "declined"), [(True, False, True), (True, True, False), (False, False, False)]
)
def test_a_traffic_hub_needs_the_owners_consent(hub, consent, declined):
    staging = Staging((), (Call("stage", ("in",), ("out",), hub),), "out")
    policy = Policy(lockstep="always") if consent else Policy()
    assert bool(staged_objection(Job(), policy, staging)) == declined
