"""The server's step for models whose weights are statistics of the fleet. See `fleet_core.pooling`."""

from collections.abc import Sequence

import numpy as np

from coordinator.aggregation.damping import noise_in
from coordinator.aggregation.rules import combine
from coordinator.aggregation.sums import CohortSum
from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from fleet_core.pooling import Pooling


class Pooler(Pooling):
    def __init__(self, job: Job, manifest: Manifest) -> None:
        if job.compression.keep < 1:
            raise InputError(f"{manifest.name} needs whole updates. Set compression.keep = 1")
        if job.regions.mode != "off":
            raise InputError(f"{manifest.name} is pooled over a whole fleet. Submit a job for each region")
        super().__init__(manifest)
        self._job = job
        self.squares = np.zeros(0, np.float32)  # a checkpoint expects it

    def advance(
        self, believed: Sequence[tuple[CohortSum, float]], weights: Floats, round_: int, reach: float
    ) -> Floats:
        """The change to the weights, for these sums."""
        devices = sum(len(one.survivors) for one, _ in believed)
        mean = combine([one for one, _ in believed], [weight for _, weight in believed], self._job.trust)
        total, noise = mean * np.float32(devices), noise_in(believed) * devices
        return self.moved(weights, total, noise, round_ / self._job.rounds, reach) - weights
