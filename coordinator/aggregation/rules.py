"""Combines the cohort sums that passed screening into one direction."""

from collections.abc import Sequence

import numpy as np

from coordinator.aggregation.sums import CohortSum
from fleet_core.arrays import Floats
from fleet_core.job.spec import Trust
from fleet_core.kernels.prune import spread


def combine(sums: Sequence[CohortSum], weights: Sequence[float], trust: Trust) -> Floats:
    """A full vector of shared weights' changes, per unit of learning rate. Every weight must be positive."""
    total = sum(
        weight * one.clip * spread(one.mean, one.mask) for one, weight in zip(sums, weights, strict=True)
    )
    return np.asarray(total / sum(weights), np.float32)
