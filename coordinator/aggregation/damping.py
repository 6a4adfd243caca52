"""Shortens the server's steps under noise, so that the noise of a whole job cannot swamp the weights.

It needs only public values: the noise's scale, the weights of the sums and the learning rates.
"""

import math
from collections.abc import Sequence

import numpy as np

from coordinator.aggregation.sums import CohortSum
from fleet_core.job.spec import Job


def noise_in(believed: Sequence[tuple[CohortSum, float]]) -> float:
    """The standard deviation of the privacy noise in each value of these sums' weighted mean."""
    variance = sum((weight * one.noise * one.clip) ** 2 / one.mask.size for one, weight in believed)
    return math.sqrt(variance) / sum(weight for _, weight in believed)


def damping(believed: Sequence[tuple[CohortSum, float]], job: Job, round_: int) -> np.float32:
    """A factor from 0 to 1 on the weighted mean of these sums."""
    spread = noise_in(believed)
    # Momentum passes each round's noise on until it has counted 1 / (1 - momentum) times.
    added = spread * job.server.learning_rate * job.learning_rate(round_) / (1 - job.server.momentum)
    # The cosine's mean square is 3/8, so these allowances add up, as variances, to the limit.
    allowed = job.learning_rate(round_) / job.training.learning_rate / math.sqrt(3 / 8 * job.rounds)
    return np.float32(min(job.server.noise_limit * allowed / added, 1.0) if added else 1.0)
