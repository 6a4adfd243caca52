"""A referee and a fleet of made-up updates: a common signal, a bent of each device's own, and fresh scatter."""

import math

import numpy as np

from coordinator.aggregation.sums import CohortSum, Outcome
from coordinator.trust.referee import Referee
from fleet_core.job.spec import Job
from fleet_core.kernels.prune import Mask
from fleet_core.settings import load_settings


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def cohort_sum(survivors, mean, turn=0, noise=0.0, keep=1.0, clip=1.0, staleness=0.0):
    mask = Mask(round(len(mean) / keep), keep, turn)
    bound = 1.01 * math.hypot(1, 1.2 * noise)
    return CohortSum(
        tuple(survivors), np.asarray(mean, np.float32), mask, clip, bound, noise, 0.25, staleness
    )


def too_large(fleet, name, accomplices):
    return 20 * fleet.honest[name]


def coordinated(fleet, name, accomplices):
    return -fleet.signal


def filling(fleet, name, accomplices):
    return -3.5 * fleet.signal / accomplices


def flipped(fleet, name, accomplices):
    return -fleet.honest[name]


def copies(fleet, name, accomplices):
    return 0.4 * fleet.signal + 0.9 * fleet.sideways


class Fleet:
    def __init__(self, devices, *overrides, hostile=0, attack=None, seed=0, width=512, noise=0.0):
        """`noise` is the norm of the privacy noise in each cohort's total."""
        self.job = load_settings(Job, None, overrides)
        self.referee, self.rng = Referee(self.job), np.random.default_rng(seed)
        self.names = [f"d{number:05}" for number in range(devices)]
        self.hostile, self.attack = set(self.names[:hostile]), attack
        self.width, self.noise, self.round = width, noise, 0
        self.bents, self.sideways = 0.5 * self.directions(devices), self.directions(1)[0]
        self.silent = lambda name: False
        self.ever = set()  # in quarantine

    def directions(self, count):
        return unit(self.rng.standard_normal((count, self.width), np.float32))

    def outcomes(self):
        self.signal = self.directions(1)[0]
        updates = 0.45 * self.signal + self.bents + 0.6 * self.directions(len(self.names))
        self.honest = dict(zip(self.names, updates, strict=True))
        self.cohorts = self.referee.seat(self.names, self.rng)
        self.round += 1
        return [self.outcome(cohort) for cohort in self.cohorts]

    def outcome(self, cohort):
        silent = frozenset(name for name in cohort if self.silent(name))
        survivors = [name for name in cohort if name not in silent]
        if len(survivors) < 3:
            return Outcome(tuple(cohort), silent, frozenset(), None)
        striking = self.hostile.intersection(survivors) if self.attack else ()
        total = sum(
            self.attack(self, name, len(striking)) if name in striking else self.honest[name]
            for name in survivors
        )
        total = total + self.noise * self.directions(1)[0] if self.noise else total
        one = cohort_sum(survivors, total / len(survivors), self.round, self.noise / len(survivors))
        return Outcome(tuple(cohort), silent, frozenset(), one)

    def play(self, rounds):
        for _ in range(rounds):
            self.weights = self.referee.judge(self.outcomes())
            self.ever |= self.referee.quarantined.keys()
        return self

    @property
    def heard(self):
        """The devices whose updates counted in the last round."""
        return {
            name
            for cohort, weight in zip(self.cohorts, self.weights, strict=True)
            if weight
            for name in cohort
        }
