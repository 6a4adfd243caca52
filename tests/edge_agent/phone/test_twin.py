"""The app's arithmetic, held to what the Python code computes now."""

import math

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from coordinator.rounds.terms import update_terms
from edge_agent.privacy.policy import Policy
from edge_agent.tasks.choice import TASK
from edge_agent.tasks.choice.learner import stepped, summed_update
from edge_agent.tasks.choice.trips import trip_batch, trip_examples
from edge_agent.training.engine import Engine
from fleet_core.job.spec import Job, Privacy
from fleet_core.kernels.prune import Mask
from fleet_core.privacy.accountant import epsilon_for
from fleet_core.privacy.release import TALLY_ONE, release_rho, vector_sensitivity
from fleet_core.protocol.messages import Terms
from fleet_core.protocol.replica import apply_patches, make_patch
from fleet_core.secure_sum import graph
from fleet_core.secure_sum.ring import Ring
from tests.edge_agent.phone.rig import made_up_decisions, trips, trips_artifact

PRIVATE = Privacy(mode="private")
seeds = st.integers(0, 2**32 - 1)


@given(st.floats(0, 1e3), st.floats(1e-12, 0.01))
def test_epsilon_is_the_accountants(twin, rho, delta):
    assert twin.epsilonFor(rho, delta) == pytest.approx(epsilon_for(rho, delta), rel=1e-12, abs=1e-14)


@given(
    st.integers(3, 2000),
    st.integers(1, 500),
    st.floats(1e-4, 50),
    st.floats(0, 0.3),
    st.sampled_from([1, 0.3, 0]),
)
def test_a_ticket_costs_what_it_costs_a_board(twin, size, count, rho, hostile_share, noise_left):
    privacy = Privacy(mode="private", hostile_share=hostile_share)
    terms = update_terms(Job(privacy=privacy), size, max(3, 2 * size // 3), Mask(count, 1, 0), 12.0, rho)
    terms = msgspec.structs.replace(terms, sigma=terms.sigma * noise_left)
    assert twin.releaseRho(terms, privacy) == pytest.approx(release_rho(terms, privacy), rel=1e-10)


@given(seeds, st.integers(1, 300), st.integers(2, 16))
def test_patches_give_the_same_weights_to_the_bit(twin, seed, size, bits):
    base, *changes = np.random.default_rng(seed).normal(size=(3, size)).astype(np.float32)
    patches = tuple(make_patch(change, bits, seed) for change in changes)
    assert twin.applyPatches(base.tolist(), patches, size) == apply_patches(base, patches, size).tolist()


@given(seeds, st.integers(0, 100), st.integers(2, 32))
def test_masked_uploads_are_the_same_bytes(twin, seed, count, bits):
    rng, terms = np.random.default_rng(seed), Terms(4, 3, 1, count=count, bits=bits)
    vector, tallies = (rng.integers(-(2**31), 2**31, size, np.int32) for size in (count, 1))
    masks, ring = [(rng.bytes(16), negative) for negative in (False, True, True)], Ring(terms)
    ring.add(vector, tallies)
    for secret, negative in masks:
        ring.add_mask(secret, negative)
    assert tuple(twin.masked(terms, vector.tolist(), tallies.tolist(), masks)) == ring.packed()


@given(seeds, st.integers(3, 80), st.integers(2, 20))
def test_neighbours_and_broken_rings_are_the_same(twin, seed, size, wanted):
    rng, degree = np.random.default_rng(seed), graph.degree_for(size, wanted)
    seat, present = int(rng.integers(size)), rng.random(size) < rng.uniform(0.2, 0.9)
    present[seat] = True
    expected = [list(graph.neighbours_of(seat, size, degree)), graph.connected(present, degree)]
    assert twin.graph(seat, size, degree, np.flatnonzero(present).tolist()) == expected


@given(st.integers(1, 400), st.floats(0.01, 1), st.integers(0, 2**32 - 1))
def test_the_same_weights_are_pruned(twin, size, keep, turn):
    mask = Mask(size, keep, turn)
    assert (
        twin.prune(list(range(size)), Terms(4, 3, 1, count=mask.count, turn=turn)) == mask.indices().tolist()
    )


@pytest.mark.parametrize("sigma", [0.5, 1.37, 41.9, 123_456.7])
def test_noise_follows_the_discrete_gaussian(twin, sigma):
    draws, support = np.array(twin.noise(10_000, sigma)), np.arange(-round(9 * sigma), round(9 * sigma) + 1)
    weights = np.exp(-(support**2) / (2 * sigma**2))
    edges = np.unique(np.floor(sigma * np.linspace(-2, 1.99, 17))) + 0.5
    expected = np.bincount(np.searchsorted(edges, support), weights / weights.sum() * draws.size)
    assert (
        stats.chisquare(np.bincount(np.searchsorted(edges, draws), minlength=expected.size), expected)[1]
        > 1e-9
    )


@pytest.mark.parametrize("scale", [0.1, 1e6, math.nan])
def test_an_update_is_clipped_and_rounded_without_bias(twin, scale):
    update = np.random.default_rng(0).normal(size=30) * scale
    terms = Terms(4, 3, 1, 0.5, count=30, clip=2.0, step=0.1, limit=100, bits=16, sigma=0.5)
    rows = np.array(twin.encodeUpdate(update.tolist(), terms, 400))
    clipped = np.nan_to_num(update * min(1, terms.clip / np.linalg.norm(update)))
    np.testing.assert_allclose(rows[:, :-1].mean(axis=0), clipped / terms.step, atol=0.3)
    assert rows[:, -1].mean() == pytest.approx(0 if scale == 0.1 else TALLY_ONE, abs=0.3)
    assert rows.std(axis=0).min() > 0.3  # every value has noise
    assert np.linalg.norm(rows[:, :-1].mean(axis=0)) <= vector_sensitivity(terms, PRIVATE)


@pytest.mark.parametrize(
    "override", ["privacy.epsilon=inf", "privacy.epsilon=17", "privacy.hostile_share=0", "privacy.epsilon=16"]
)
def test_jobs_are_refused_in_a_boards_words(twin, override):
    job, policy = trips(override).job(), Policy(tasks=("choice",), lifetime_epsilon=16, hostile_share=0.1)
    assert twin.objection({"leastCohort": 3, "lifetimeEpsilon": 16}, job) == policy.objection(job)


def test_only_private_choice_jobs_for_whole_devices_are_joined(twin):
    others = [Privacy(epsilon=8), Privacy(mode="private", unit="subject")]
    for job in (Job(privacy=PRIVATE), *(Job(task="choice", privacy=privacy) for privacy in others)):
        assert twin.objection({"leastCohort": 3, "lifetimeEpsilon": 16}, job)


@pytest.fixture(scope="module")
def engine(twin):
    artifact = trips_artifact()
    twin.open(msgspec.json.encode(artifact.manifest), artifact.graphs["step"], artifact.graphs["infer"])
    return Engine(artifact)


@pytest.mark.parametrize("count", [0, 1, 7, 256])
def test_onnxruntime_web_trains_votes_and_ranks_as_a_board_does(twin, engine, count):
    manifest, weights = engine.manifest, trips_artifact().weights
    decisions, (offered,) = made_up_decisions(count, count), made_up_decisions(1000, 1)
    choices = [{"options": options, "chosen": chosen} for options, chosen in decisions]
    batch, shared = trip_batch(manifest, decisions), weights[: manifest.shared]
    update = summed_update(engine, weights, batch)
    assert update.any() == bool(count)
    np.testing.assert_allclose(twin.update(shared.tolist(), choices), update, rtol=1e-3, atol=1e-3)

    own = stepped(engine, weights, batch, 1.0, int(manifest.settings["personal_steps"]))
    utilities = engine.predict(own, trip_batch(manifest, [offered]))[0, : len(offered[0])]
    np.testing.assert_allclose(
        twin.appraise(shared.tolist(), choices, offered[0])["utility"], utilities, atol=5e-3
    )

    learner = TASK.learner(trips().job(), engine, weights, trip_examples(manifest, decisions), None)
    candidate = shared * np.float32(0.98)
    vote = learner.vote(learner.with_personal(candidate), weights)[0]
    assert twin.vote(candidate.tolist(), shared.tolist(), choices) == pytest.approx(vote, abs=1e-3)


def test_the_reason_names_what_sets_an_option_apart(twin, engine):
    usual = {"mode": "transit", "duration_s": 1800, "cost_fares": 1.6, "walk_m": 500, "transfers": 1}
    options = [usual, usual | {"duration_s": 600, "cost_fares": 3.2}, usual | {"walk_m": 3000}]
    shared = trips_artifact().weights[: engine.manifest.shared].tolist()
    reasons = {one["index"]: one for one in twin.rank(options, twin.appraise(shared, [], options))}
    assert (reasons[1]["pros"][0], reasons[1]["con"]) == ("fastest", "costs more")
    assert reasons[2]["con"] == "more walking"
    assert not any(one["raised"] for one in reasons.values())

    walker = twin.rank(options, twin.appraise(shared, [{"options": options, "chosen": 2}] * 20, options))[0]
    assert (walker["index"], walker["raised"]) == (2, True)
    assert walker["pros"][0] == "more walking, as you tend to choose"
