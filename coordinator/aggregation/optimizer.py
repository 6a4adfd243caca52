"""The server optimizer: momentum (Hsu et al. 2019) or Adam (Reddi et al. 2021) on the round's mean update."""

import math

import numpy as np

from coordinator.aggregation.newton import Newton
from coordinator.aggregation.pooler import Pooler
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.estimation import estimated
from fleet_core.job.spec import Job
from fleet_core.pooling import pooled

SQUARE_DECAY = 0.99


class ServerOptimizer:
    def __init__(self, job: Job, size: int) -> None:
        self._job = job
        # Sums of clipped gradients come in no useful scale, and Adam needs none.
        self._adam = job.server.optimizer == "adam" or job.privacy.unit == "subject"
        self.velocity = np.zeros(size, np.float32)
        self.squares = np.zeros(size if self._adam else 0, np.float32)
        self.steps = 0

    def step(self, direction: Floats, round_: int, reach: float = 1.0) -> Floats:
        """The change to the weights, for a mean update given per unit of the devices' learning rate.

        `reach`, from 0 to 1, is how far this round's direction counts.
        """
        momentum = self._job.server.momentum
        rate = self._job.server.learning_rate * self._job.learning_rate(round_)
        if not self._job.privacy.noised:
            rate /= math.sqrt(self._job.compression.keep)  # makes up for most of what pruning holds back
        self.steps += 1
        self.velocity *= momentum
        self.velocity += np.float32(reach) * direction
        if not self._adam:
            return np.float32(rate) * self.velocity
        self.squares += (1 - SQUARE_DECAY) * (direction**2 - self.squares)
        spread = np.sqrt(self.squares / (1 - SQUARE_DECAY**self.steps))
        change: Floats = rate * self.velocity / (spread + 1e-3 * float(spread.mean()) + 1e-12)
        return change


Optimizer = ServerOptimizer | Newton | Pooler


def optimizer_for(job: Job, artifact: Artifact) -> Optimizer:
    """A model whose updates carry curvature gets Newton's method, as no other would read them rightly."""
    if estimated(artifact.manifest):
        return Newton(job, artifact)
    if pooled(artifact.manifest):
        return Pooler(job, artifact.manifest)
    return ServerOptimizer(job, artifact.manifest.shared)
