"""The shared model's versions, and the least that each device must download to follow them."""

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_core.arrays import Floats
from fleet_core.job.spec import Job
from fleet_core.protocol.messages import Model, Patch, Serve
from fleet_core.protocol.replica import SNAPSHOT_BITS, apply_patches, make_patch


@dataclass
class Holding:
    """The versions that one device holds. Links deliver in order, so this is exact."""

    version: int | None
    served: int | None
    least_cohort: int
    candidate: int | None = None
    region: str | None = None  # whose model it follows, in place of the global one


class Versions:
    def __init__(self, job_id: int, job: Job, initial: Floats) -> None:
        self._job_id, self._job = job_id, job
        self.number = self.served_number = 0
        self.oldest_valid = 0  # what was trained from an older version has been rolled back
        self._snapshot: Patch | None = make_patch(initial, SNAPSHOT_BITS, job.seed)
        self._served_snapshot: Patch | None = self._snapshot
        self.weights = initial.copy()
        self.published = self.served = apply_patches(None, (self._snapshot,), initial.size)
        self.patches: deque[Patch] = deque(maxlen=SNAPSHOT_BITS // job.compression.download_bits or 1)
        self.branches: dict[str, Versions] = {}  # each region's model, under the same numbers

    def branch(self, region: str) -> None:
        """Starts a region's model as a copy of this one."""
        branch = self.branches[region] = copy.copy(self)
        branch.weights, branch.patches, branch.branches = self.weights.copy(), self.patches.copy(), {}

    def publish(self, change: Floats) -> None:
        """What a patch fails to carry stays in `weights`, and goes out with the next one."""
        self.number += 1
        self.weights += change
        patch = make_patch(self.weights - self.published, self._job.compression.download_bits, self._seed)
        self.patches.append(patch)
        self.published = apply_patches(self.published, (patch,), self.weights.size)
        self._snapshot = None

    def promote(self, number: int, weights: Floats, regional: Mapping[str, Floats] = {}) -> None:
        self.served_number, self.served, self._served_snapshot = number, weights, None
        for region, branch in self.branches.items():
            branch.promote(number, regional.get(region, weights))

    def resume(self, number: int, weights: Floats, published: Floats, patches: Sequence[Patch]) -> None:
        self.number, self.weights, self.published, self._snapshot = number, weights, published, None
        self.patches.clear()
        self.patches.extend(patches)

    def restart_from(self, weights: Floats) -> None:
        """Under a new number, as a number never names two models."""
        self.resume(self.number + 1, weights.copy(), weights, ())
        self.oldest_valid = self.number
        for branch in self.branches.values():
            branch.restart_from(weights)

    def catch_up(self, holding: Holding) -> list[Model]:
        """Patches, or a snapshot where that is smaller."""
        if holding.region in self.branches:
            return self.branches[holding.region].catch_up(holding)
        base, holding.version = holding.version, self.number
        if base == self.number:
            return []
        if base is not None and 0 < self.number - base <= len(self.patches):
            return [Model(self._job_id, self.number, base, tuple(self.patches)[base - self.number :])]
        self._snapshot = self._snapshot or make_patch(self.published, SNAPSHOT_BITS, self._seed)
        return [Model(self._job_id, self.number, None, (self._snapshot,))]

    def serve(self, holding: Holding) -> list[Serve]:
        if holding.region in self.branches:
            return self.branches[holding.region].serve(holding)
        held, holding.served = holding.served, self.served_number
        if held == self.served_number:
            return []
        if self.served_number in (holding.candidate, holding.version):
            return [Serve(self._job_id, self.served_number, None)]
        self._served_snapshot = self._served_snapshot or make_patch(self.served, SNAPSHOT_BITS, self._seed)
        return [Serve(self._job_id, self.served_number, self._served_snapshot)]

    @property
    def _seed(self) -> int:
        return self._job.seed << 24 | self.number
