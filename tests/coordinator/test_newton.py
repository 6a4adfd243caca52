import dataclasses

import numpy as np
import pytest

from coordinator.aggregation.optimizer import optimizer_for
from coordinator.aggregation.sums import CohortSum
from coordinator.rounds.run import JobRun
from edge_agent.rounds.device import Device
from edge_agent.tasks.choice import TASK
from edge_agent.tasks.choice.central import fit_centrally, log_likelihood
from edge_agent.tasks.choice.learner import summed_update
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from fleet_core.estimation import estimates
from fleet_core.kernels.prune import Mask
from tests.commuters import TRUTH, Commuters, artifact_for, examples_of, settings_with
from tests.federation import Federation


class Chooser(Device):
    def make_learner(self, job, engine, artifact, rng):
        plain = super().make_learner(job, engine, artifact, rng)
        return TASK.learner(job, engine, artifact.weights, plain.data, rng)


def test_secure_rounds_reach_the_maximum_likelihood_and_its_errors(tmp_path):
    truth, artifact = Commuters(12, 25), artifact_for()
    people = examples_of(truth.write(tmp_path / "t.csv"), artifact.manifest)
    job = settings_with("privacy.epsilon=inf", "rounds=7").job()
    fleet = Federation(job, 12, kind=Chooser, artifact=artifact, data=people.__getitem__).finish()
    found, covariance, robust = estimates(fleet.run.versions.served, artifact.manifest)
    best = truth.maximum()
    inverse, scores = np.linalg.inv(truth.information(best)), truth.scores(best).reshape(12, 25, 4).sum(1)
    np.testing.assert_allclose(found, best, atol=2e-4)
    np.testing.assert_allclose(covariance, inverse, atol=1e-4)
    np.testing.assert_allclose(robust, inverse @ scores.T @ scores @ inverse, atol=1e-4)


def pooled(tmp_path, truth, artifact):
    """As one person's, which gives the same sums of gradients and curvature."""
    truth.person = truth.person * 0
    return examples_of(truth.write(tmp_path / "t.csv"), artifact.manifest)[0].parts.train


def trained(artifact, batch, devices, noise=0.0, seed=0, rounds=10, overrides=()):
    """Rounds without the protocol, and with seeded noise."""
    engine, weights, rng = Engine(artifact), artifact.weights.copy(), np.random.default_rng(seed)
    optimizer, shared = (
        optimizer_for(settings_with(f"rounds={rounds}", *overrides).job(), artifact),
        artifact.manifest.shared,
    )
    for round_ in range(rounds):
        mean = summed_update(engine, weights, batch) / devices + rng.normal(0, noise, shared)
        total = CohortSum(
            ("d",) * devices, mean.astype("f4"), Mask(shared, 1, round_), 1, 1e9, noise * shared**0.5, 0, 0
        )
        weights[:shared] += optimizer.advance([(total, 1.0)], weights[:shared], round_, 1.0)
    return weights


def test_standard_errors_cover_the_privacy_noise(tmp_path):
    artifact, truth = artifact_for(), Commuters(250, 8)
    batch = pooled(tmp_path, truth, artifact)
    runs = [estimates(trained(artifact, batch, 250, 0.08, seed), artifact.manifest) for seed in range(25)]
    best = truth.maximum()
    noise = np.mean([(found - best) ** 2 for found, _, _ in runs], axis=0)
    stated = np.mean([np.diag(one) for _, one, _ in runs], axis=0) - np.diag(
        np.linalg.inv(truth.information(best))
    )
    assert 0.6 < np.sqrt(stated / noise).min() < np.sqrt(stated / noise).max() < 2


def test_people_who_share_devices_get_the_same_estimates_under_noise(tmp_path):
    artifact = artifact_for()
    batch = pooled(tmp_path, Commuters(400, 1), artifact)
    shared = ("privacy.unit=subject", "privacy.subjects=50")
    np.testing.assert_allclose(
        trained(artifact, batch, 8, 50 * 0.05, overrides=shared)[:4],
        trained(artifact, batch, 400, 0.05)[:4],
        atol=1e-3,
    )


def test_the_errors_of_a_job_that_stops_short_cover_the_way_left(tmp_path):
    artifact, truth = artifact_for(), Commuters(250, 8)
    weights = artifact.weights.copy()
    optimizer, shared = optimizer_for(settings_with().job(), artifact), artifact.manifest.shared
    mean = summed_update(Engine(artifact), artifact.weights, pooled(tmp_path, truth, artifact)) / 250
    total = CohortSum(("d",) * 250, mean, Mask(shared, 1, 0), 1, 1e9, 0.01 * shared**0.5, 0, 0)
    weights[:shared] = optimizer.advance([(total, 1.0)], artifact.weights[:shared], 0, 0.2)
    found, covariance, _ = estimates(weights, artifact.manifest)
    assert abs(found[2]) < abs(TRUTH[2]) / 4
    assert (np.abs(found - truth.maximum()) < 3 * np.sqrt(np.diag(covariance))).all()


def test_coefficients_beside_a_network_arrive_under_noise(tmp_path):
    artifact, truth = artifact_for("el-mnl"), Commuters(400, 2)
    found = trained(artifact, pooled(tmp_path, truth, artifact), 400, 0.05)
    assert found[2:4] == pytest.approx(truth.maximum()[2:], rel=0.2)


def test_a_tiny_fleet_under_noise_keeps_its_starting_coefficients(tmp_path):
    artifact = artifact_for()
    weights = trained(artifact, pooled(tmp_path, Commuters(4, 8), artifact), 4, noise=9.0)
    assert np.abs(weights[:4]).max() < 0.1


def test_it_recovers_from_a_start_that_is_far_off(tmp_path):
    weights, truth = artifact_for().weights.copy(), Commuters(50, 8)
    weights[:4] = 6 * TRUTH
    artifact = dataclasses.replace(artifact_for(), weights=weights)
    found = trained(artifact, pooled(tmp_path, truth, artifact), 50, rounds=12)[:4]
    np.testing.assert_allclose(found, truth.maximum(), atol=1e-3)


@pytest.mark.parametrize(
    "model", ["el-mnl", *(pytest.param(one, marks=pytest.mark.slow) for one in ("l-mnl", "e-mnl"))]
)
def test_a_network_learns_what_traits_add(tmp_path, model):
    artifact, truth = artifact_for(model), Commuters(150, 8, nurses_cycle=2.5)
    batch, engine = pooled(tmp_path, truth, artifact), Engine(artifact)
    plain = truth.log_likelihoods(truth.maximum()).sum()
    ours = log_likelihood(engine, trained(artifact, batch, 150, rounds=30), batch)
    central = log_likelihood(
        engine, fit_centrally(engine, artifact.weights, batch, np.random.default_rng(0)), batch
    )
    assert ours > plain + 50
    assert ours == pytest.approx(central, abs=3)


def test_pruned_updates_are_refused():
    with pytest.raises(InputError, match=r"compression\.keep = 1"):
        JobRun(1, settings_with("compression.keep=0.5").job(), artifact_for(), print)
