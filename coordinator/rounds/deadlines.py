"""Keeps slow devices from setting the pace, where rounds follow each other without a break.

They are given as long as most devices need, and do what fits. One that is late all the same joins a later
round. Only devices that say what they need are hurried, so a fleet without schedulers stays deterministic.
"""

import math

from coordinator.rounds.roster import Roster
from fleet_core.job.spec import LEAST_COHORT, Job

MOST = 2 / 3  # fewer than a third of the devices can neither hurry the rest nor hold them up
SLACK = 1.1  # on the time that most devices need
GRACE = 0.3  # of the time that most took, for the rest to arrive
LEAST_S = 0.05


class Deadlines:
    def __init__(self, job: Job, roster: Roster) -> None:
        self._job, self._roster = job, roster
        self._needs_s: dict[str, float] = {}
        self._called_at = self._cut_at = math.inf

    def hear(self, device: str, needs_s: float | None) -> None:
        if needs_s is not None:
            self._needs_s[device] = needs_s

    def call(self, version: int, now: float) -> float | None:
        """The seconds of training that devices called now may take."""
        self._called_at = min(self._called_at, now)
        needs = sorted(self._needs_s.get(device, 0.0) for device in self._roster.holdings)
        known = [need for need in needs if need]
        if not self._hurried(version) or len(known) < max(LEAST_COHORT, MOST * len(needs)):
            return None
        return max(SLACK * known[math.ceil(MOST * len(known)) - 1], LEAST_S)

    def passed(self, version: int, now: float) -> bool:
        """Whether those who are still on their way have had time enough."""
        roster = self._roster
        if not self._needs_s:
            return False
        awaited = (roster.training.keys() | roster.joining) - roster.late
        if not self._hurried(version) or len(roster.pool) < MOST * (len(roster.pool) + len(awaited)):
            return False
        if self._cut_at == math.inf:
            self._cut_at = now + max(GRACE * (now - self._called_at), LEAST_S)
        return now >= self._cut_at and roster.pool.keys() | roster.training.keys() <= self._needs_s.keys()

    def seated(self) -> None:
        self._called_at = self._cut_at = math.inf

    def _hurried(self, version: int) -> bool:
        return self._job.warming_up(version) or not self._job.participation.period
