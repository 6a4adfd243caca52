"""The well-known traps of privacy accounting, one test each."""

import math
from dataclasses import replace
from types import SimpleNamespace

import dp_accounting
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinator.rounds.events import Declined
from coordinator.rounds.pacing import Pacing
from coordinator.rounds.terms import quorum_for, update_terms
from edge_agent.intake.series import Series
from edge_agent.privacy.ledger import Ledger, Overdrawn
from edge_agent.privacy.policy import Policy
from edge_agent.rounds.encoder import Encoder
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.traffic import TrafficData
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from fleet_core.job.spec import Privacy
from fleet_core.kernels.prune import Mask
from fleet_core.privacy import release
from fleet_core.privacy.accountant import rho_for
from fleet_core.protocol import messages as m
from model_export.catalog import build_artifact
from tests.federation import Federation, Points, job_with, line_artifact, overhear

PRIVATE = ("privacy.mode=private", "rounds=4")


def plan(job, size, weights, rho=0.02, clip=3.0):
    return update_terms(job, size, quorum_for(size), Mask(weights, job.compression.keep, 0), clip, rho)


def encode(job, update, terms, seed=0):
    return Encoder(job, update.size, np.random.default_rng(seed)).update(update, terms)


def without_noise(terms, monkeypatch):
    monkeypatch.setattr("edge_agent.rounds.encoder.add_noise", lambda *_: None)
    return terms


def test_the_seed_never_reaches_the_noise():
    job = job_with(*PRIVATE)
    first, second = (encode(job, np.zeros(4000, np.float32), plan(job, 10, 4000)).vector for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


def test_under_noise_the_seed_does_not_choose_the_batches():
    draws = []
    for _ in range(2):
        federation = Federation(job_with(*PRIVATE), 1)
        device = federation.devices["d00"]
        federation.run_until(lambda device=device: device.participants)
        draws.append(device.participants[1].learner.rng.integers(2**60))
    assert draws[0] != draws[1]


@given(st.integers(0, 2**32), st.integers(1, 3000), st.floats(1e-3, 1e30), st.sampled_from([1, 10, None]))
def test_sensitivity_holds_after_rounding_for_any_update(seed, weights, scale, spikes):
    job, rng = job_with(*PRIVATE), np.random.default_rng(seed)
    update = (rng.normal(size=weights) * scale).astype(np.float32)
    update[spikes or weights :] = 0
    with pytest.MonkeyPatch.context() as patch:
        terms = without_noise(plan(job, 10, weights), patch)
        integers = encode(job, update, terms, seed)
    assert np.linalg.norm(integers.vector.astype(float)) <= release.vector_sensitivity(terms, job.privacy)
    assert np.linalg.norm(integers.tallies) <= release.tally_sensitivity(terms, job.privacy)


@pytest.mark.parametrize(("size", "epsilon"), [(3, 0.1), (4, 8), (100, 1), (100, 8), (5000, 8)])
def test_the_ring_has_room_for_every_member_at_the_limit_and_the_noise(size, epsilon):
    terms = plan(job_with(*PRIVATE), size, 30_000, rho_for(epsilon, 1e-5) / 40)
    assert size * terms.limit + 6.5 * terms.sigma * math.sqrt(size) < 2 ** (terms.bits - 1) <= 2**31


def test_the_noise_suffices_when_only_the_quorum_survives_and_hostile_members_add_none():
    job, rho = job_with(*PRIVATE, "privacy.hostile_share=0.2"), 0.02
    terms = plan(job, 30, 40_000, rho)
    honest = 20 - 6
    total = sum(encode(job, np.zeros(40_000, np.float32), terms).vector for _ in range(honest))
    measured = release.vector_sensitivity(terms, job.privacy) ** 2 / (2 * total.var())
    assert 0.88 * rho < measured < rho


@pytest.mark.parametrize("devices", [3, 12])
def test_the_ledger_covers_every_release_and_takes_no_credit_for_sampling(devices):
    job = job_with(*PRIVATE)
    federation = Federation(job, devices)
    heard = overhear(federation, "d00")
    federation.finish()
    oracle = dp_accounting.rdp.RdpAccountant()
    for _, one in heard:
        if terms := one.terms if isinstance(one, m.Ticket) else getattr(one, "open_terms", None):
            shares = max(terms.quorum - math.ceil(terms.size / 10), 1)
            oracle.compose(dp_accounting.GaussianDpEvent(terms.tally_sigma * math.sqrt(shares) / 256))
            if terms.count:
                oracle.compose(
                    dp_accounting.GaussianDpEvent(terms.sigma * math.sqrt(shares) * terms.step / terms.clip)
                )
    ours = federation.devices["d00"].ledger.job_epsilon(1, job.privacy)
    # The oracle's mechanism has no rounding, which adds 3% on so few weights.
    assert oracle.get_epsilon(1e-5) <= ours <= min(8, 1.1 * oracle.get_epsilon(1e-5))
    assert ours > 7.9


def test_votes_and_clipping_counts_carry_noise():
    job = job_with(*PRIVATE)
    terms = plan(job, 10, 100)
    encoder = Encoder(job, 100, np.random.default_rng(0))
    counts = [encoder.update(np.zeros(100, np.float32), terms).tallies[0] for _ in range(300)]
    votes = [encoder.vote([1.0, 1.0], terms).tallies[0] for _ in range(300)]
    assert np.std(counts) == pytest.approx(terms.tally_sigma, rel=0.25)
    assert np.std(votes) == pytest.approx(terms.tally_sigma, rel=0.25)


def test_what_a_device_sends_has_the_same_shape_whatever_its_records():
    """No counts, scalers or refusals: not for few records, huge ones, broken ones or none."""

    def records(number):
        points = Points(number, examples=[200, 8, 5000, 200, 0][number])
        points.y *= [1, 1, 1e6, np.nan, 1][number]
        return points

    federation = Federation(job_with(*PRIVATE), 5, data=records)
    heard = overhear(federation)
    federation.finish()
    shapes = {
        tuple(
            (type(one), len(getattr(one, "vector", "")), len(getattr(one, "tallies", "")))
            for peer, one in heard
            if peer == name
        )
        for name in federation.devices
    }
    assert len(shapes) == 1
    assert {type(one) for _, one in heard} == {
        m.Accept,
        m.Ready,
        m.Volunteer,
        m.Shares,
        m.Upload,
        m.Reveal,
        m.Ballot,
    }


def test_under_noise_the_amount_of_work_does_not_tell_the_number_of_records():
    drawn = []
    for examples in (8, 50_000):
        points, artifact = Points(0, examples), line_artifact()
        sample, counts = points.sample, []
        points.sample = lambda count, rng, sample=sample, counts=counts: (
            counts.append(count) or sample(count, rng)
        )
        learner = Learner(
            job_with(*PRIVATE), Engine(artifact), artifact.weights, points, np.random.default_rng(0)
        )
        learner.update(artifact.weights[:-1], 0)
        drawn.append(sum(counts))
    assert drawn[0] == drawn[1] > 0


def test_under_noise_a_device_does_not_tell_its_measured_training_time():
    federation = Federation(job_with(*PRIVATE), 1)
    device = federation.devices["d00"]
    federation.run_until(lambda: device.participants)
    participant = device.participants[1]
    participant.reset()
    participant.accept()
    participant.schedule = SimpleNamespace(absence=lambda: None, why_not=lambda: None, needs_s=lambda: 1.5)
    assert participant.tick(0) == [m.Ready(1, None)]


def test_personalizing_takes_no_longer_in_a_long_noised_job():
    work = []
    for rounds in (40, 1000):
        artifact, job = line_artifact(), job_with(*PRIVATE, f"rounds={rounds}")
        learner = Learner(job, Engine(artifact), artifact.weights, Points(0), np.random.default_rng(0))
        asked = []
        learner.pace = lambda steps, asked=asked: asked.append(steps) or [steps]
        learner.personalize(artifact.weights)
        work.append(sum(asked))
    assert work[0] == work[1] > 0


def test_no_residual_is_kept_under_noise(monkeypatch):
    job = job_with(*PRIVATE)
    terms = without_noise(plan(job, 10, 100), monkeypatch)
    encoder = Encoder(job, 100, np.random.default_rng(0))
    encoder.update(np.ones(100, np.float32), terms)
    later = update_terms(job, 10, 7, Mask(100, 0.5, 1), 3.0, 0.02)
    assert not encoder.update(np.zeros(100, np.float32), later).vector.any()


@given(st.lists(st.floats(-50, 50), min_size=12, max_size=12))
def test_the_budget_is_spent_exactly_whatever_values_are_released(released):
    pacing = Pacing(job_with("privacy.epsilon=2", "rounds=12"), 100)
    spent = 2 * pacing.trial_rho
    for round_, share in enumerate(released):
        spent += pacing.spend(["a"], round_)
        pacing.adapt_clip(share, round_)
    assert rho_for(1.99, 1e-5) < spent <= rho_for(2, 1e-5)


def test_the_clip_settles_at_the_quantile_of_the_norms():
    job, rng = job_with(*PRIVATE, "rounds=200"), np.random.default_rng(0)
    pacing, norms = Pacing(job, 100), rng.lognormal(6, 0.5, 1000)
    for round_ in range(100):
        pacing.adapt_clip(np.mean(norms > pacing.clip) + rng.normal(0, 0.1), round_)
    assert np.mean(norms <= pacing.usual_clip) == pytest.approx(job.privacy.clip_quantile, abs=0.1)


def test_one_sensor_moves_an_upload_by_at_most_its_sensitivity_though_its_windows_overlap(monkeypatch):
    job = job_with(*PRIVATE, "privacy.unit=subject", "privacy.subjects=3", "privacy.example_clip=0.01")
    artifact = build_artifact("traffic-linear", per_example=True)
    rng, steps = np.random.default_rng(0), 600
    times = np.datetime64("2025-01-06T00:00:00") + np.arange(steps) * np.timedelta64(300, "s")
    series = Series(("a", "b", "c"), rng.uniform(40, 60, (steps, 3)).astype(np.float32), times, 300)
    silent = replace(series, values=np.where([False, False, True], np.nan, series.values).astype(np.float32))
    shared = artifact.manifest.shared
    terms = without_noise(plan(job, 10, shared, clip=0.01), monkeypatch)
    uploads = []
    for own in (series, silent):
        data = TrafficData(own, np.ones((3, 3), np.float32), artifact.manifest, isolated=True)
        learner = Learner(job, Engine(artifact), artifact.weights, data, np.random.default_rng(1))
        uploads.append(encode(job, learner.update(artifact.weights[:shared], 0), terms).vector)
    assert 0 < np.linalg.norm(uploads[0] - uploads[1]) <= release.vector_sensitivity(terms, job.privacy)


def test_a_fleet_learns_with_the_subject_as_the_unit():
    """The noise is beyond any seed, so the budget is wide enough that it cannot decide the outcome."""
    unit = ("privacy.unit=subject", "privacy.subjects=4")
    job = job_with("privacy.mode=private", "privacy.epsilon=200", *unit, "server.learning_rate=4")
    assert Federation(job, 24).finish().miss() < 0.6


def test_the_ledger_is_on_disk_before_the_upload_leaves(tmp_path):
    job, path = job_with(*PRIVATE), tmp_path / "ledger.json"
    federation = Federation(job, 4)
    federation.boot(0, Policy(), ledger=Ledger(Policy(), path))
    heard, stored = overhear(federation), []
    while not federation.run.finished:
        federation.turn()
        if sum(peer == "d00" and isinstance(one, m.Upload) for peer, one in heard) > len(stored):
            stored.append(Ledger(Policy(), path).job_epsilon(1, job.privacy))
    assert len(stored) == 4
    assert 0 < stored[0] < stored[1] < stored[2] < stored[3]


def test_nothing_is_uploaded_if_the_ledger_cannot_be_written(tmp_path):
    federation = Federation(job_with(*PRIVATE), 4)
    federation.boot(0, Policy(), ledger=Ledger(Policy(), tmp_path / "gone" / "ledger.json"))
    heard = overhear(federation)
    federation.finish()
    assert not any(peer == "d00" and isinstance(one, m.Upload | m.Ballot) for peer, one in heard)
    assert "ledger cannot be written" in federation.run.declined["d00"]


def test_a_lifetime_budget_outlasts_restarts_and_jobs_and_the_device_goes_on_serving(tmp_path):
    policy, path = Policy(lifetime_epsilon=11), tmp_path / "ledger.json"
    Ledger(policy, path).charge(99, Privacy(mode="private"), rho_for(7.9, 1e-5))
    federation = Federation(job_with(*PRIVATE), 5)
    device = federation.boot(0, policy, ledger=Ledger(policy, path))
    federation.finish()
    assert federation.run.declined == {"d00": "the device's lifetime privacy budget is spent"}
    assert 8.5 < Ledger(policy, path).lifetime_epsilon() <= 11
    assert device.participants[1].served is not None


def test_a_device_holds_a_coordinator_to_the_jobs_own_budget():
    ledger, privacy = Ledger(Policy()), Privacy(epsilon=1)
    ledger.charge(1, privacy, rho_for(0.9, 1e-5))
    for rho in (rho_for(0.9, 1e-5), release.release_rho(m.Terms(4, 3, 1, count=10), privacy)):
        with pytest.raises(Overdrawn, match="job's privacy budget"):
            ledger.charge(1, privacy, rho)


@pytest.mark.parametrize("text", [b"", b"{", b'{"format": 2, "accounts": {}}'])
def test_a_damaged_or_newer_ledger_is_never_taken_for_an_empty_one(tmp_path, text):
    (tmp_path / "ledger.json").write_bytes(text)
    with pytest.raises(InputError, match="damaged or from a newer release"):
        Ledger(Policy(), tmp_path / "ledger.json")


@pytest.mark.parametrize(
    ("policy", "overrides", "reason"),
    [
        (Policy(tasks=("choice",)), (), "does not allow this task"),
        (Policy(least_cohort=6), (), "cohorts of 6 or more"),
        (Policy(lifetime_epsilon=4), (), "epsilon inf"),
        (Policy(lifetime_epsilon=4), PRIVATE, "epsilon 8"),
        (Policy(lifetime_epsilon=9), (*PRIVATE, "privacy.unit=subject"), "protects the whole device"),
        (Policy(hostile_share=0.2), PRIVATE, "hostile_share of 0.2"),
        (Policy(least_cohort=6), PRIVATE, "cohorts of 6 or more"),
    ],
)
def test_a_job_past_the_policy_gets_nothing_and_the_operator_sees_why(policy, overrides, reason):
    federation = Federation(
        job_with("rounds=2", *overrides), 5, lambda number: Policy() if number else policy
    )
    heard = overhear(federation)
    federation.finish()
    assert not any(peer == "d00" and isinstance(one, m.Upload) for peer, one in heard)
    assert {(event.device, reason in event.reason) for event in federation.of(Declined)} == {("d00", True)}
