"""Training by whole gradients, for small models whose step graph is plain SGD.

A person's update is the gradient over all of their records. It has no sampling noise to add to the privacy noise.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from edge_agent.rounds.learner import Learner
from edge_agent.tasks.examples import size
from fleet_core.arrays import Batch, Floats

CENTRAL_STEPS = 60
MOMENTUM = 0.85

WHOLE_UPDATES: dict[str, Any] = {
    "compression.keep": 1.0,
    "compression.upload_bits": 16,
    "compression.download_bits": 12,
    "promotion.tolerance": 0.02,
}


class Descender(Learner):
    @abstractmethod
    def lessons(self, weights: Floats) -> Batch | None:
        """Everything that this person has to teach, for a loss that sums over the rows."""

    def update(self, base: Floats, round_: int) -> Floats:
        return self.descent(base)

    def descent(self, base: Floats) -> Floats:
        """Minus the gradient on the shared weights."""
        weights = self.with_personal(base)
        if not (batch := self.lessons(weights)) or not size(batch):
            return np.zeros_like(base)
        state = self.engine.start(weights)
        self.engine.train(state, batch, size(batch), 1.0)
        return np.nan_to_num(state.weights[: self.shared] - base, nan=0, posinf=0, neginf=0)

    def predictor(self, weights: Floats) -> "partial[Floats]":
        return partial(self.engine.predict, weights)


def descend_together(
    learners: Sequence[Descender], shares: Sequence[float], start: Floats, rate: float
) -> Floats:
    """For the baseline `central`: Nesterov's descent on the people's weighted gradients, with no clip and no noise."""
    shared, total = learners[0].shared, sum(shares) or 1.0
    weights, velocity = start.copy(), np.zeros(learners[0].shared, np.float32)
    for _ in range(CENTRAL_STEPS):
        ahead = weights[:shared] + np.float32(MOMENTUM) * velocity
        pulls = (
            share / total * one.descent(ahead) for one, share in zip(learners, shares, strict=True) if share
        )
        velocity = (MOMENTUM * velocity + rate * sum(pulls)).astype(np.float32)
        weights[:shared] += velocity
    return weights
