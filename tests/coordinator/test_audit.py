"""A canary audit of all that the coordinator receives (after Nasr et al. 2023, "Tight Auditing").

In each run a coin decides whether one device holds the worst possible records, whose update and vote are as
large as can be, or none. The other devices hold none, so they hide nothing. The auditor reads the
coordinator's inbox and guesses the coin. Its hit rates give a lower bound on epsilon.
"""

import math

import numpy as np
import pytest
from dp_accounting.gaussian_mechanism import get_epsilon_gaussian
from scipy.stats import beta, norm

from edge_agent.rounds.device import Device
from fleet_core.kernels import noise
from fleet_core.privacy.release import TALLY_ONE
from fleet_core.protocol import messages as m
from fleet_core.secure_sum.ring import Ring
from tests.federation import Federation, job_with, overhear

CHANNELS = ("sums", "clipping counts", "votes", "all three", "own upload", "bytes sent")
RISK = 1e-4  # that any bound is too high by chance


def plant(present):
    class Planted(Device):
        def make_learner(self, *args):
            learner = super().make_learner(*args)
            value = float(present and self.name == "d00")
            learner.update = lambda base, _: np.full_like(base, 1e6 * value)
            learner.vote = lambda *_: [value, value]
            return learner

    return Planted


def evidence(job, present):
    """For each channel, a score that is higher if the canary is present: its log-likelihood ratio."""
    federation = Federation(job, 3, kind=plant(present), data=lambda _: None)
    inbox, orders = overhear(federation), overhear(federation, "d00")
    opened, summed = [], federation.run._summed
    federation.run._summed = lambda *args: (opened.append(args[-2]), summed(*args))
    federation.finish()
    canary = [message for peer, message in inbox if peer == "d00"]
    sums = counts = votes = own = 0.0
    uploads, reveals = ([one for one in canary if isinstance(one, kind)] for kind in (m.Upload, m.Reveal))
    for cohort, upload, reveal in zip(opened, uploads, reveals, strict=True):
        terms, total = cohort.terms, cohort.collector.opened
        each = terms.clip / terms.step / math.sqrt(terms.count)
        sums += ratio(total.vector, each, 3 * terms.sigma**2)
        counts += ratio(total.tallies, TALLY_ONE, 3 * terms.tally_sigma**2)
        ring = Ring(terms)
        ring.add_packed(upload.vector, upload.tallies)
        ring.add_mask(reveal.seed, negative=True)
        own += ratio(ring.signed()[0], each, terms.sigma**2)
    trials = [one for _, one in orders if isinstance(one, m.Trial)]
    for trial, ballot in zip(trials, [one for one in canary if isinstance(one, m.Ballot)], strict=True):
        votes += ratio(np.array(ballot.tallies), TALLY_ONE, trial.open_terms.tally_sigma**2)
    sizes = sum(len(getattr(one, "vector", b"")) + 1 for one in canary)
    return sums, counts, votes, sums + counts + votes, own, sizes


def ratio(values, shift, variance):
    return float((values - shift / 2).sum() * shift / (variance or 1))


def audit(runs, *overrides):
    """A lower bound on epsilon at delta 1e-5 for each channel."""
    job = job_with("privacy.mode=private", "privacy.hostile_share=0", "rounds=2", *overrides)
    present, absent = (np.array([evidence(job, coin) for _ in range(runs // 2)]) for coin in (True, False))
    thresholds = np.array([0, 0, 0, 0, 0, absent[0, -1] + 0.5])
    bounds = {}
    for name, hits, false in zip(
        CHANNELS, (present > thresholds).sum(0), (absent > thresholds).sum(0), strict=True
    ):
        rates = [least_rate(hits, runs // 2), least_rate(runs // 2 - false, runs // 2)]
        separation = norm.ppf(rates).sum()
        bounds[name] = get_epsilon_gaussian(1 / separation, 1e-5) if separation > 0 else 0.0
    print(overrides, {name: round(bound, 2) for name, bound in bounds.items()})
    return bounds


def least_rate(hits, trials):
    """Clopper and Pearson's lower bound."""
    return beta.ppf(RISK / 2 / len(CHANNELS), hits, trials - hits + 1) if hits else 0.0


def test_the_measured_epsilon_is_below_the_claimed_one():
    assert max(audit(200).values()) < 8


def test_the_audit_fires_with_noise_off_and_finds_the_masks_sound():
    bounds = audit(200, "privacy.epsilon=inf")
    assert min(bounds["sums"], bounds["clipping counts"], bounds["votes"]) > 8
    assert bounds["own upload"] == bounds["bytes sent"] == 0


def test_the_audit_fires_when_the_noise_is_too_weak(monkeypatch):
    weak = lambda values, sigma, stream: noise.add_noise(values, sigma / 5, stream)  # noqa: E731
    monkeypatch.setattr("edge_agent.rounds.encoder.add_noise", weak)
    assert audit(200)["all three"] > 8


@pytest.mark.slow
def test_a_long_audit_finds_the_canary_and_stays_below_the_claim():
    assert 2 < max(audit(2000).values()) < 8
