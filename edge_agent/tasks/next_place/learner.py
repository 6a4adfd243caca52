"""A device's part in a next-place job: it serves a fusion of the fleet's model and its own."""

import math

import numpy as np

from edge_agent.rounds.learner import Learner
from fleet_core.arrays import Floats

USUAL_VISITS, MOST_SAY = 120, 2.0
ALONE_STAGES = 4
OWN_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)


class NextPlaceLearner(Learner):
    def update(self, base: Floats, round_: int) -> Floats:
        """A longer record counts for more. The clip comes after this, so it costs no privacy."""
        return super().update(base, round_) * np.float32(min(self.data.examples / USUAL_VISITS, MOST_SAY))

    def personalize(self, served: Floats) -> Floats:
        """Adaptive model fusion (Li et al. 2020): the mix of local and global that held-out visits favour."""
        training = self.job.training
        steps = min(training.personal_steps, math.ceil(2 * self.data.examples / training.batch_size))
        if not steps:
            return served
        state = self.engine.start(served)
        self.train(
            state, steps, training.learning_rate * float(self.engine.manifest.settings["personal_rate"])
        )
        if not np.isfinite(state.weights).all():
            return served
        return self.best([served + np.float32(share) * (state.weights - served) for share in OWN_SHARES])

    def train_alone(self, start: Floats) -> Floats:
        """As many steps as the job's rounds take, at most four passes, stopped where held-out visits say."""
        passes = math.ceil(4 * self.data.examples / self.job.training.batch_size)
        steps = math.ceil(min(self.job.rounds * self.steps(), passes) / ALONE_STAGES)
        rates = [self.job.training.learning_rate * 2 / 2**stage for stage in range(ALONE_STAGES)]
        return self.best_of(start, steps, rates)
