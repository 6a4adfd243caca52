"""The owner's limits, from a file on the device. No job can loosen them."""

import math
from typing import Annotated, Literal

from msgspec import Meta

from fleet_core.job.spec import LEAST_COHORT, Job, cohort_objection
from fleet_core.settings import Settings


class Policy(Settings, frozen=True):
    tasks: tuple[str, ...] | None = None  # None allows all
    least_cohort: Annotated[int, Meta(ge=LEAST_COHORT)] = LEAST_COHORT
    lifetime_epsilon: Annotated[float, Meta(gt=0)] = math.inf  # if finite, jobs without noise are declined
    delta: Annotated[float, Meta(gt=0, lt=1)] = 1e-5
    unit: Literal["device", "subject"] = "device"  # that the lifetime budget protects
    hostile_share: Annotated[float, Meta(ge=0, le=0.3)] = 0.0  # that a job's noise must at least allow for
    open_ballots: bool = True  # whether to vote alone on a candidate, in a fleet too small for groups
    lockstep: Literal["never", "without-noise", "always"] = "without-noise"  # in which jobs to join groups
    memory_mib: Annotated[int, Meta(ge=1)] = 512  # that a job's model may need

    def objection(self, job: Job) -> str | None:
        """Why this device will not join the job, in words for the operator."""
        privacy = job.privacy
        if self.tasks is not None and job.task not in self.tasks:
            return "the device's policy does not allow this task"
        if privacy.mode == "accountable" and privacy.cohort < self.least_cohort:
            return f"{cohort_objection(self.least_cohort)}; raise privacy.cohort"
        if privacy.noised and privacy.hostile_share < self.hostile_share:
            return f"the device's policy wants privacy.hostile_share of {self.hostile_share:g} or more"
        if math.isfinite(self.lifetime_epsilon):
            if privacy.budget > self.lifetime_epsilon:
                return (
                    f"the job asks for epsilon {privacy.budget:g}, but the device's policy allows "
                    f"{self.lifetime_epsilon:g} in its lifetime; lower privacy.epsilon"
                )
            if (self.unit, privacy.unit) == ("device", "subject"):
                return "the device's policy protects the whole device; set privacy.unit to device"
        return None
