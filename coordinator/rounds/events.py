"""What a job reports as it goes. Each event is recorded before any message that follows from it is sent."""

from collections.abc import Callable

import msgspec


class JobEvent(msgspec.Struct, frozen=True, tag=True):
    job_id: int


class Declined(JobEvent, frozen=True):
    device: str
    reason: str


class SurvivorsFixed(JobEvent, frozen=True):
    """The only membership under which these uploads will ever be summed."""

    cohort: int
    survivors: tuple[str, ...]


class RoundClosed(JobEvent, frozen=True):
    round: int  # counted from 1
    version: int
    contributors: int
    accepted: int  # cohorts
    rejected: int
    abandoned: int
    clip: float
    trust: dict[str, float]
    quarantined: dict[str, str]
    adjustments: dict[str, float] = {}  # each region's distance from the global model, as a share of its norm


class GroupSkill(msgspec.Struct, frozen=True):
    district: str | None  # None unless all its members share one
    devices: int
    skill: float


class TrialClosed(JobEvent, frozen=True):
    round: int
    version: int
    promoted: bool
    gain: float | None  # relative fall in error from the model in service; None if too few voted
    skills: tuple[float, ...]  # each group's relative fall in error from the baseline
    groups: tuple[GroupSkill, ...] = ()


class RolledBack(JobEvent, frozen=True):
    left: int  # the version that was in service
    served: int


class Finished(JobEvent, frozen=True):
    rounds: int
    served: int
    stopped: bool = False  # by the operator


Record = Callable[[JobEvent], None]
