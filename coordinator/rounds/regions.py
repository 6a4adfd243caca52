"""Bi-level aggregation (Cyra and Kalisz 2025, Eq. 9 and 10): a model for each region, beside the global one.

A region's model is the global one plus an adjustment. Both move only by the cohort sums that the round has
opened anyway, and each update is in one sum, so no difference between them shows less than a cohort.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from coordinator.aggregation.damping import damping
from coordinator.aggregation.optimizer import ServerOptimizer
from coordinator.aggregation.rules import combine
from coordinator.aggregation.sums import CohortSum
from coordinator.rounds.versions import Holding, Versions
from fleet_core.arrays import Floats
from fleet_core.job.regions import MOST_REGIONS
from fleet_core.job.spec import Job

Believed = Sequence[tuple[CohortSum, float]]
"""Sums that passed screening, with their weights."""


def direction_of(believed: Believed, job: Job, round_: int) -> Floats:
    sums, weights = zip(*believed, strict=True)
    return combine(sums, weights, job.trust) * damping(believed, job, round_)


class RegionalModels:
    """With regions off it holds nothing, and every device follows the global model."""

    def __init__(self, job: Job, versions: Versions) -> None:
        self.homes: dict[str, str | None] = {}  # each device's region, for the life of the job
        self.optimizers: dict[str, ServerOptimizer] = {}
        self._job, self._versions = job, versions
        regions = job.regions
        apart = regions.mode == "clustered"
        self._share, self._pull, self._every = (
            (1.0, 0.0, 1) if apart else (regions.share, regions.pull, regions.every)
        )

    def place(self, device: str, district: str | None, holding: Holding) -> None:
        """A device keeps its first region, since patches fit only the model that they were made for."""
        if self._job.regions.mode == "off":
            return
        if device not in self.homes:
            if district is not None and len(self.optimizers) < MOST_REGIONS:
                self.found(district)
            self.homes[device] = district if district in self.optimizers else None
            holding.version = holding.served = None  # from before a crash, they may be another region's
        holding.region = self.homes[device]

    def found(self, region: str) -> None:
        if region not in self.optimizers:
            self._versions.branch(region)
            self.optimizers[region] = ServerOptimizer(self._job, self._versions.weights.size)

    def seating(self, round_: int) -> Mapping[str, str | None]:
        """The regions to seat devices by. The last round is always one of theirs."""
        return self.homes if (self._job.rounds - 1 - round_) % self._every == 0 else {}

    def follow(
        self, believed: Believed, direction: Floats, change: Floats, round_: int, reach: float
    ) -> None:
        """Steps each region, just before the global model takes `change` for the fleet's `direction`."""
        own: defaultdict[str | None, list[tuple[CohortSum, float]]] = defaultdict(list)
        for one, weight in believed:
            if len(homes := {self.homes.get(name) for name in one.survivors}) == 1:
                own[homes.pop()].append((one, weight))
        for region, optimizer in self.optimizers.items():
            local = direction_of(own[region], self._job, round_) if own[region] else direction
            departure = optimizer.step(local, round_, reach) - change
            branch = self._versions.branches[region]
            adjustment = branch.weights - self._versions.weights
            branch.publish(change + np.float32(self._share) * departure - np.float32(self._pull) * adjustment)

    def forget_momentum(self) -> None:
        size = self._versions.weights.size
        self.optimizers = {region: ServerOptimizer(self._job, size) for region in self.optimizers}

    def adjustments(self) -> dict[str, float]:
        """How far each region's model lies from the global one, as a share of that one's norm."""
        weights = self._versions.weights
        norm = float(np.linalg.norm(weights)) or 1.0
        return {
            region: round(float(np.linalg.norm(branch.weights - weights)) / norm, 4)
            for region, branch in self._versions.branches.items()
        }
